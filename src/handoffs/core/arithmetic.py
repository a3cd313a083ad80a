"""Judging a calculation: which numbers must have been read, and whether it gives its value.

A constant is plain only in a place where it has a meaning, such as the 3 that averages three
terms. If constants could stand anywhere, a formula could spell out any invented number.
"""

from __future__ import annotations

import decimal
import operator
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from handoffs.core.formulas import BadFormula, Negation, Node, Operand, Operation, parse
from handoffs.core.numbers import exact, shifted

MAX_EXPONENT = 100
MAX_CONVERSIONS = 3
MAX_USES = 4

_CONVERSIONS = {100, 1000, 10**6, 10**9, 1024, 60, 3600, 24, 7, 12, 365, 2}
_POWERS = {Decimal("0.5"), *range(1, 13)}
_CONTEXT = decimal.Context(prec=60, Emax=1000, Emin=-1000)
_NOISE = Decimal("1e-14")  # what a float loses, relative to its size
_APPLY: dict[str, Callable[[Decimal, Decimal], Decimal]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}


class _Term(NamedTuple):
    value: Decimal
    nudged: Decimal  # the value if every operand were slightly different
    operands: frozenset[Operand] = frozenset()
    degree: Decimal = Decimal(0)  # 1 for an amount, 0 for a ratio of amounts
    terms: int = 1  # of a sum
    addends: int = 1  # the same, but a difference counts as one
    conversions: tuple[Decimal, ...] = ()


def meanings(operand: Operand) -> list[Decimal]:
    """The numbers in a fact that an operand may stand for. A formula can set any sign anyway."""
    numbers = {operand.number, shifted(operand.number, operand.shift)}
    return [*numbers, *(number.copy_negate() for number in numbers if number)]


def operands_of(
    formula: str, value: float | Decimal, times_read: Callable[[Decimal], int]
) -> list[Operand]:
    """The operands that must have been read. Raises `BadFormula` if the arithmetic is unsound."""
    tree, working = parse(formula), _Working(times_read)
    with decimal.localcontext(_CONTEXT):
        try:
            result = working.term(tree)
        except ArithmeticError:
            raise BadFormula(
                "The formula has no result: it divides by zero, takes the root of a negative "
                "number or grows too large. Correct it."
            ) from None
        if all(map(working.times_read, working.uses)):
            working.refuse_padding(result)
            _compare(Decimal(exact(value)), result)
    return list(working.uses)


def _compare(stated: Decimal, result: _Term) -> None:
    results = [result.value]
    if result.degree == 0 and 100 not in result.conversions:
        results.append(result.value * 100)  # a ratio may be stated as a percentage
    if stated.is_finite():
        # Rounding that leaves no digit would let "no change" stand for a change of 40%.
        slack = shifted(5, min(int(stated.as_tuple().exponent), 0) - 1) if stated else _NOISE
        if any(abs(stated - number) <= slack + abs(number) * _NOISE for number in results):
            return
    raise BadFormula(
        f"The formula gives {float(result.value):.12g}, not {stated:.15g}. "
        "Correct the value or the formula."
    )


class _Working:
    """Works a formula out, and notes each use of a number that is not a plain constant."""

    def __init__(self, times_read: Callable[[Decimal], int]) -> None:
        self._times_read = times_read
        self._cancelled: list[_Term] = []
        self._nudges: dict[Decimal, Decimal] = {}
        self.uses: Counter[Operand] = Counter()

    def times_read(self, operand: Operand) -> int:
        return sum(map(self._times_read, meanings(operand)))

    def refuse_padding(self, result: _Term) -> None:
        """Refuse numbers that are there only to build another, as in `x + x / x`."""
        padded = any(
            # Two readings can be equal: 5 of 5 is 100%, and from 5 to 5 is no change.
            min(map(self.times_read, term.operands)) < 2
            or (term.value and result.value not in (0, 1, 100))
            for term in self._cancelled
        )
        if padded or any(n > max(MAX_USES, self.times_read(o)) for o, n in self.uses.items()):
            raise BadFormula(
                "The formula repeats a number or cancels it against itself, so the result does "
                "not come from what was read. Use each number for what it measures."
            )

    def term(self, node: Node) -> _Term:
        if isinstance(node, Operand):
            return self._operand(node)
        if isinstance(node, Negation):
            inner = self.term(node.inner)
            return inner._replace(value=-inner.value, nudged=-inner.nudged)
        sign, first, second = node
        # Of two bare numbers the right one is tried as the constant, unless only it was read.
        if _is_constant(first) and not (_is_constant(second) and self._is_read(first)):
            right = self.term(second)
            left = _plain(first, sign, right, on_left=True) or self.term(first)
        else:
            left = self.term(first)
            right = _plain(second, sign, left, on_left=False) or self.term(second)
        return self._combine(sign, left, right)

    def _is_read(self, node: Node) -> bool:
        return isinstance(node, Operand) and self.times_read(node) > 0

    def _operand(self, operand: Operand) -> _Term:
        number, shift, bracketed = operand
        self.uses[Operand(number, shift)] += 1
        value = shifted(number, shift)
        nudge = self._nudges.setdefault(value, Decimal(len(self._nudges) + 2).ln() / 997)
        nudged = value * (1 + nudge) if value else nudge
        if bracketed and self._times_read(-number) and not self._times_read(number):
            value, nudged = -value, -nudged  # a loss, copied as the accounts print it
        return _Term(value, nudged, frozenset([Operand(number, shift)]), Decimal(shift >= 0))

    def _combine(self, sign: str, left: _Term, right: _Term) -> _Term:
        if sign == "^" and abs(right.value) > MAX_EXPONENT:
            raise BadFormula(f"An exponent in the formula is over {MAX_EXPONENT}. Correct it.")
        terms, addends, conversions = 1, 1, left.conversions + right.conversions
        if sign in "+-":
            degree = max(left.degree, right.degree, key=abs)
            terms = left.terms + right.terms
            addends = left.addends + (right.addends if sign == "+" else 0)
            conversions = max(left.conversions, right.conversions, key=len)
        elif sign == "^":
            degree = left.degree * right.value
        else:
            degree = left.degree + (right.degree if sign == "*" else -right.degree)
        value = _APPLY[sign](left.value, right.value)
        if not value.is_finite():
            raise ZeroDivisionError
        nudged = _APPLY[sign](left.nudged, right.value if sign == "^" else right.nudged)
        operands = left.operands | right.operands
        term = _Term(value, nudged, operands, degree, terms, addends, conversions)
        if abs(nudged - value) <= abs(value) * _NOISE:
            self._cancelled.append(term)
        return term


def _factors(node: Node) -> tuple[Decimal, ...]:
    """The numbers of a product of bare numbers, such as `60 * 60`. Empty for anything else."""
    if isinstance(node, Operand):
        # 1.0 is a measurement. Only 1 is a constant.
        measured = "." in str(node.number) and node.number == int(node.number)
        return () if node.shift or measured else (node.number,)
    if isinstance(node, Operation) and node.sign == "*" and isinstance(node.right, Operand):
        left, right = _factors(node.left), _factors(node.right)
        return left + right if left and right else ()
    return ()


def _is_constant(node: Node) -> bool:
    return isinstance(node, Operand) and any(n in {0, 1, *_CONVERSIONS} for n in _factors(node))


def _plain(node: Node, sign: str, other: _Term, *, on_left: bool) -> _Term | None:
    """The node as a plain constant, if it means something as one beside `other`."""
    factors = _factors(node)
    if sign == "^" and isinstance(node, Operation) and node.sign == "/":
        root = _factors(node.left) + _factors(node.right)
        if len(root) == 2 and root[0] == 1 and root[1] in _POWERS:
            return _Term(1 / root[1], 1 / root[1])
    if not factors:
        return None
    number = Decimal(1)
    for factor in factors:
        number *= factor
    constant = _Term(number, number)
    if sign == "^":
        plain = not on_left and number in _POWERS
    elif sign in "+-":
        is_ratio = other.degree == 0
        whole_of_ratio = number == 1 and (is_ratio or abs(other.value) < 1)
        rest_of_whole = on_left and sign == "-" and 0 <= other.value <= 100
        whole_of_percent = number == 100 and (100 in other.conversions or rest_of_whole)
        plain = len(factors) == 1 and (number == 0 or whole_of_ratio or whole_of_percent)
    elif sign == "/" and on_left:
        constant = constant._replace(degree=other.degree)  # one in so many is a ratio
        plain = number == 1
    elif sign == "/" and number in (other.terms, other.addends):
        plain = True
    else:
        constant = constant._replace(conversions=factors)
        applied = other.conversions + factors
        # Doubling is only `x + x`, but a small divisor is a count, and a count must be read.
        is_count = sign == "/" and (number == 2 or (other.addends > 1 and number < 12))
        plain = (
            _CONVERSIONS.issuperset(factors)
            and len(applied) <= MAX_CONVERSIONS
            and len(set(applied)) < MAX_CONVERSIONS
            and not is_count
        )
    return constant if plain else None
