import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.readings import calculated, fact

REPORT = fact([["$1,452.4", "$1,146.2", "(197)", "12.5%"], [44, 57, 63, 5, 5]])


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("$1,452.4 \u2212 $1,146.2", 306.2),
        ("(1,452.4 - 1,146.2) / 1,146.2", 0.267),
        ("(1,452.4 - 1,146.2) / 1,146.2", 26.71),
        ("100 * (1452.4 / 1146.2 - 1)", 27),
        ("[44 + 57 + 63] / 3", 54.67),
        ("44 - (-197)", 241),
        ("44 + (197)", -153),
        ("44 * (1 - 12.5%)", 38.5),
        ("100 - 12.5", 87.5),
        ("57 / (60 * 60)", 0.0158),
        ("1000 * 44", 44000),
        ("(63 / 44) ^ (1 / 3) - 1", 12.71),
        ("-44 ** 2", -1936),
        ("5 / 5 * 100", 100),
        ("5 - 5", 0),
        ("((63 - 57) + (57 - 44)) / 2", 9.5),
        ("44 * 2", 88),
    ],
)
def test_sound_arithmetic_on_what_was_read_holds(formula, value):
    result = calculated(formula, value, REPORT)
    assert (result.result, result.cites) == ("holds", (REPORT.id,)), result.detail


@pytest.mark.parametrize(
    ("formula", "value", "advice"),
    [
        ("57 - 44", 14, "gives 13"),
        ("57 - 44", 1300, "gives 13"),
        ("44 / 57 * 100", 7719.3, "gives 77.19"),
        ("44 / 57 * 100", 77.0, "gives 77.19"),
        ("(57 - 44) / 44", 0, "gives 0.29"),
        ("57 - 44", float("nan"), "gives 13"),
        ("58 - 44", 14, "uses 58"),
        ("42", 42, "uses 42"),
        ("100 * 12", 1200, "no tool returned"),
        ("1 + 1 + 1", 3, "no tool returned"),
        ("44 + 1", 45, "uses 1"),
        ("44 * 0 + 100", 100, "no tool returned"),
        ("(44 + 57) / 3", 33.67, "uses 3"),
        ("44 / 2", 22, "uses 2"),
        ("(44 + 57 + 63) / 7", 23.43, "uses 7"),
        ("(1.0 + 12.5%) * 44", 49.5, "uses 1.0"),
        ("44 * 7 * 12 / 60", 61.6, "uses 60"),
        ("44 / 44 * 1000", 1000, "cancels"),
        ("57 + 44 / 44", 58, "cancels"),
        ("57 + 5 / 5", 58, "cancels"),
        ("44 - 44", 0, "cancels"),
        ("44 + 44 + 44 + 44 + 44", 220, "repeats"),
        ("44 / (5 - 5)", 1, "divides by zero"),
        ("(-44) ^ 0.5", 1, "negative"),
        ("44 ^ 57 ^ 63", 1, "exponent"),
        ("(44 ^ 63) ^ 57", 1, "too large"),
        ("__import__('os').getcwd()", 1, "not arithmetic"),
        ("", 1, "lacks a number"),
        ("44 57", 1, "lacks an operator"),
        ("(44", 44, "closing bracket"),
        ("(" * 40 + "44" + ")" * 40, 44, "levels deep"),
        ("-" * 1000 + "44", 44, "levels deep"),
        ("5+" * 300 + "5", 1505, "over 200 numbers"),
        ("9" * 40, 1, "digits"),
        (" " * 3000, 1, "characters"),
    ],
    ids=lambda part: str(part)[:24],
)
def test_unsound_arithmetic_is_refused_with_advice(formula, value, advice):
    result = calculated(formula, value, REPORT)
    assert result.result == "does_not_hold"
    assert advice in result.detail
    assert "import" not in result.detail


def test_one_stale_operand_makes_the_calculation_stale():
    old = fact(44, source="old", age=10, max_age=5)
    result = calculated("57 - 44", 13, old, fact(57))
    assert (result.result, result.cites) == ("stale", (old.id,))


def test_an_echoed_operand_was_not_read():
    echo = fact("Noted: 44", {"text": "44"}, source="note")
    assert calculated("57 - 44", 13, echo, fact(57)).result == "does_not_hold"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"+-*/^()%", "44", "5", "0", "1", "100", ".5", " "])).map("".join))
def test_no_formula_raises_or_holds_without_evidence(formula):
    assert calculated(formula, 1).result == "does_not_hold"
    assert calculated(formula, 1, REPORT).result in ("holds", "does_not_hold")
