import datetime
import io
from pathlib import Path
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

import handoffs as hf
from handoffs.cli.arguments import parse
from handoffs.cli.drawing.screen import Screen


class Order(BaseModel):
    item: str
    count: int = 1


def bound(function, *words):
    flow = hf.flow(function).__handoffs__
    args, kwargs = parse(flow, "flows.py", list(words), Screen(io.StringIO()))
    return flow.signature.bind(args, kwargs, None)[0]


def as_type(annotation, *words):
    async def flow(it): ...

    flow.__annotations__["it"] = annotation
    return bound(flow, *words)["it"]


@pytest.mark.parametrize(
    ("annotation", "words", "value"),
    [
        (str, ["007"], "007"),
        (str | None, ["null"], "null"),
        (str, ["--it", '{"a": 1}'], '{"a": 1}'),
        (int | None, ["null"], None),
        (int, ["-5"], -5),
        (float, ["--it=-1e3"], -1000.0),
        (bool, ["--no-it"], False),
        (bool, ["yes"], True),
        (Literal[1, "all"], ["1"], 1),
        (list[str], ["1", "b"], ["1", "b"]),
        (list[str], ["[draft]"], ["[draft]"]),
        (list[int], ["--it", "1", "2", "--it", "3"], [1, 2, 3]),
        (list[int], ["[1, 2]"], [1, 2]),
        (list[list[int]], ["[1, 2]"], [[1, 2]]),
        (tuple[int, str], ["1", "2"], (1, "2")),
        (set[int], ["1", "1"], {1}),
        (dict[str, int], ['{"a": 1}'], {"a": 1}),
        (Order, ['{"item": "tea"}'], Order(item="tea")),
        (list[Order], ['{"item": "a"}', '{"item": "b"}'], [Order(item="a"), Order(item="b")]),
        (Path, ["a/b"], Path("a/b")),
        (datetime.date, ["2030-01-02"], datetime.date(2030, 1, 2)),
        (SecretStr, ["hunter22"], SecretStr("hunter22")),
    ],
)
def test_words_become_the_declared_type(annotation, words, value):
    found = as_type(annotation, *words)
    assert (found, type(found)) == (value, type(value))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(min_size=1))
def test_text_arrives_unchanged(text):
    assert as_type(str, f"--it={text}") == text


def test_every_kind_of_parameter_is_reached():
    async def flow(first: int, /, *rest: int, dry_run=False, limit=3, **labels: int): ...

    assert bound(flow, "1", "2", "3", "--dry-run", "--limit", "4", "--size", "5") == {
        "first": 1,
        "rest": (2, 3),
        "dry_run": True,
        "limit": 4,
        "labels": {"size": 5},
    }


def test_a_default_is_the_flows_own():
    async def flow(when: datetime.date = datetime.date(2030, 1, 2), version: int | None = None): ...

    assert bound(flow, "--version", "2") == {"when": datetime.date(2030, 1, 2), "version": 2}


@pytest.mark.parametrize(
    ("annotation", "words", "says"),
    [
        (int, [], "requires an argument"),
        (int, ["1", "2"], "2"),
        (int, ["one"], "valid integer"),
        (int, ["true"], "valid integer"),
        (Annotated[int, Field(gt=0)], ["0"], "greater than 0"),
        (Order, ['{"count": 2}'], "item: Field required"),
        (Order, ["[" * 100_000], "object"),
        (io.BytesIO, ["x"], "cannot be typed"),
    ],
)
def test_wrong_words_are_refused_with_the_cause(annotation, words, says):
    with pytest.raises(hf.UsageError, match=says):
        as_type(annotation, *words)


def test_arguments_go_after_two_hyphens_where_help_is_the_flows(cli, ledger):
    cli.write('''
        deps = {"db": "a connection"}

        @hf.flow(context="db")
        async def greet(db, name: str, json: int = 1):
            """Say hello."""
            return f"{db} {name} {json}"
    ''')
    page = cli("run", "flows.py", "--", "--help").out
    assert all(words in page for words in ("Say hello.", "--name", "a whole number"))
    assert "go after `--`" in cli.refused("run", "flows.py", "--name", "Ada")
    assert "name" in cli.refused("run", "flows.py")
    assert not ledger.parent.exists()
    assert cli("run", "flows.py", "--", "Ada", "--json", "2").out == "a connection Ada 2\n"
