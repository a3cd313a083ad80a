"""Parsing a formula into a tree. Nothing here or elsewhere passes one to `eval`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from handoffs.core.numbers import CURRENCY, GROUPED, SCALES

MAX_LENGTH = 2000
MAX_DEPTH = 32
MAX_OPERANDS = 200
MAX_DIGITS = 30

_SIGNS = str.maketrans("\u2212\u2013\u00d7\u00f7[]", "--*/()", CURRENCY)
_TOKEN = re.compile(
    rf"\s*(?:(?P<digits>{GROUPED}(?![0-9])|(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[-+]?[0-9]{{1,2}})?)"
    rf"\s*(?P<unit>%|{'|'.join(SCALES)})?|(?P<sign>[-+*/^()]))"
)
_HOW = "Write only numbers, + - * / ^ and brackets, such as (120 - 98) / 98."


class BadFormula(Exception):
    """The message says what is wrong and what to do. It never repeats the formula."""


class Operand(NamedTuple):
    """A number as written. `shift` is the power of ten that its unit means: -2 for `%`."""

    number: Decimal
    shift: int = 0
    bracketed: bool = False


class Negation(NamedTuple):
    inner: Node


class Operation(NamedTuple):
    sign: str
    left: Node
    right: Node


Node = Operand | Negation | Operation


def parse(formula: str) -> Node:
    if len(formula) > MAX_LENGTH:
        raise BadFormula(f"The formula is over {MAX_LENGTH} characters long. Shorten it.")
    tokens = list(_tokens(formula.translate(_SIGNS).replace("**", "^").strip()))
    if sum(isinstance(token, Operand) for token in tokens) > MAX_OPERANDS:
        raise BadFormula(f"The formula has over {MAX_OPERANDS} numbers. Shorten it.")
    stack = ["end", *reversed(tokens)]
    tree = _chain(stack, 0)
    if stack != ["end"]:
        raise BadFormula(f"The formula lacks an operator or has a stray bracket. {_HOW}")
    return tree


def _tokens(formula: str) -> Iterator[Operand | str]:
    position = 0
    while position < len(formula):
        token = _TOKEN.match(formula, position)
        if not token:
            raise BadFormula(f"The formula holds something that is not arithmetic. {_HOW}")
        position = token.end()
        digits = (token["digits"] or "").replace(",", "")
        if len(digits.replace(".", "")) > MAX_DIGITS:
            raise BadFormula(f"A number in the formula has over {MAX_DIGITS} digits. Shorten it.")
        shift = -2 if token["unit"] == "%" else SCALES.get(token["unit"], 0)
        yield token["sign"] or Operand(Decimal(digits), shift)


def _chain(stack: list[Operand | str], depth: int, signs: tuple[str, str] = ("+", "-")) -> Node:
    """A sum of products, or with other `signs`, one product."""

    def part() -> Node:
        return _chain(stack, depth, ("*", "/")) if "+" in signs else _factor(stack, depth)

    tree = part()
    while stack[-1] in signs:
        tree = Operation(str(stack.pop()), tree, part())
    return tree


def _factor(stack: list[Operand | str], depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise BadFormula(f"The formula nests over {MAX_DEPTH} levels deep. Simplify it.")
    token = stack.pop()
    tree: Node
    if token in ("+", "-"):
        tree = _factor(stack, depth + 1)
        return Negation(tree) if token == "-" else tree
    if isinstance(token, Operand):
        tree = token
    elif token == "(":
        tree = _chain(stack, depth + 1)
        if stack.pop() != ")":
            raise BadFormula(f"The formula lacks an operator or a closing bracket. {_HOW}")
        if isinstance(tree, Operand):
            tree = tree._replace(bracketed=True)
    else:
        raise BadFormula(f"The formula lacks a number. {_HOW}")
    if stack[-1] == "^":
        return Operation(str(stack.pop()), tree, _factor(stack, depth + 1))
    return tree
