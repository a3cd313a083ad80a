"""`Calculation` on the arithmetic questions of TAT-QA (Zhu and others, 2021; CC BY 4.0).

    python benchmarks/outside/tat_qa.py tatqa_dataset_dev.json

Each report's table and paragraphs are one fact. Python's own parser and exact fractions decide
which derivations give their answer. Those must be accepted, and none of their falsified copies.
"""

from __future__ import annotations

import argparse
import ast
import json
import operator
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from handoffs.core.claims import Calculation, claims_in
from handoffs.core.facts import Evidence, Fact

NOW = datetime(2021, 1, 1, tzinfo=UTC)
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def evaluate(derivation: str) -> Fraction | None:
    """Shares no code with the library."""

    def walk(node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(value=number):
                return Fraction(str(number))
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return -walk(inner)
            case ast.BinOp(left=left, op=op, right=right):
                return OPERATORS[type(op)](walk(left), walk(right))
        raise SyntaxError

    text = re.sub(r"([\d.]+)%", r"(\1/100)", derivation.translate(str.maketrans("[]", "()", "$,")))
    try:
        return walk(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        return None


def last_digit(number: Decimal) -> Decimal:
    return Decimal(1).scaleb(int(number.as_tuple().exponent))


def scale_that_fits(question: dict[str, Any]) -> int | None:
    """1, or 100 for a ratio answered in percent, if the derivation gives the answer."""
    result, answer = evaluate(question["derivation"]), Decimal(str(question["answer"]))
    for scale in (1, 100) if question["scale"] == "percent" else (1,):
        if result is not None and abs(result * scale - Fraction(answer)) <= last_digit(answer) / 2:
            return scale
    return None


def falsified(
    question: dict[str, Any], scale: int, printed: set[Decimal]
) -> Iterator[tuple[str, str, float]]:
    formula, answer = question["derivation"], Decimal(str(question["answer"]))
    same_type = type(question["answer"])
    for step in (last_digit(answer), -last_digit(answer)):
        # At an exact tie, the neighbour is the other correct rounding.
        if scale_that_fits({**question, "answer": same_type(answer + step)}) is None:
            yield "value off by one in its last digit", formula, same_type(answer + step)
    if answer:
        yield "value with the other sign", formula, same_type(-answer)
        yield "value ten times too large", formula, same_type(answer * 10)
    for match in NUMBER.finditer(formula):
        invented = Decimal(match[0].replace(",", ""))
        invented += last_digit(invented)
        while invented in printed:
            invented += last_digit(invented)
        changed = f"{formula[: match.start()]}{invented}{formula[match.end() :]}"
        if (result := evaluate(changed)) is not None:
            yield "one number changed, value made to fit", changed, float(result * scale)
            yield "one number changed, value kept", changed, question["answer"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="tatqa_dataset_dev.json")
    claims = claims_in(Calculation)
    assert claims
    tried: Counter[str] = Counter()
    accepted: Counter[str] = Counter()
    questions = 0
    for report in json.loads(parser.parse_args().path.read_text(encoding="utf-8")):
        value = {
            "table": report["table"]["table"],
            "text": [paragraph["text"] for paragraph in report["paragraphs"]],
        }
        fact = Fact(
            id="1", source="report", scope={}, value=value, origin="1", as_of=NOW, read_at=NOW
        )
        text = json.dumps(value, ensure_ascii=False)
        printed = {Decimal(digits.replace(",", "")) for digits in NUMBER.findall(text)}
        for question in report["questions"]:
            if question["answer_type"] != "arithmetic":
                continue
            questions += 1
            if (scale := scale_that_fits(question)) is None:
                print(f"left out: {question['derivation']} = {question['answer']}")
                continue
            true = ("true", question["derivation"], question["answer"])
            for kind, formula, answer in (true, *falsified(question, scale, printed)):
                calculation = Calculation(value=answer, formula=formula)
                (check,) = claims.check(calculation, Evidence([fact]), {}, NOW)
                tried[kind] += 1
                accepted[kind] += check.result == "holds"
                if (check.result == "holds") != (kind == "true"):
                    print(f"wrong ({kind}): {formula} = {answer}: {check.detail or 'accepted'}")
    print(f"\n{tried['true']} of {questions} derivations give their answer.")
    for kind, count in tried.items():
        print(f"{kind}: {accepted[kind]} of {count} accepted ({accepted[kind] / count:.2%})")
    met = 0 < 0.99 * tried["true"] <= accepted["true"] == accepted.total()
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
