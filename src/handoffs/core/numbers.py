"""Numbers as documents print them: `$1,452.4`, `(197)`, `12.5%`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import TypeGuard

Number = int | Decimal

SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
CURRENCY = "$€£¥₹"
MINUS = "-\u2212\u2013"

# Thai, kana and Chinese characters are written with no spaces, so each is a word of its own.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
LETTER = rf"[^\W{UNSPACED}]"

_LONGEST = 80  # characters; anything longer is an id
_CODES = "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|INR|SEK|HKD|SGD"
_MONEY = rf"(?:(?:[A-Z]{{0,2}}[{CURRENCY}]|{_CODES}) {{0,8}})"
_UNITS = r"(?i:[nuµm]?s|[kmgt]i?b(?:ps)?|[kmg]?hz|[kcm]?m|[km]?g|min|bps|bn|mn|px|[hdkbxp])"
_DIGITS = r"(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
GROUPED = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?"

# A run takes every digit that touches it, so that no part of a longer number is read alone.
_RUN = re.compile(
    rf"(?=[-\u2212\u2013(.0-9A-Z{CURRENCY}])(?<!{LETTER})"
    rf"(?P<lead>{_MONEY}?(?:\( ?)?[{MINUS}]?{_MONEY}?)"
    rf"(?P<run>\.?[0-9](?:{LETTER}|(?<=[0-9])[.,:/{MINUS[::-1]}](?=[0-9])|(?<=[0-9][eE])[-+]"
    rf"|(?<=[0-9]),-(?=[0-9]))*+)"
    rf"(?P<tail>(?: ?\))?(?: ?%| per ?cent\b| (?:{'|'.join(SCALES)})\b)?(?: ?\))?)"
)
_GROUPED = re.compile(rf"({GROUPED}){_UNITS}?")
_SINGLE = re.compile(rf"(-?{_DIGITS}){_UNITS}?")
_PAIR = re.compile(rf"({GROUPED}|{_DIGITS})[/{MINUS[::-1]}]({GROUPED}|{_DIGITS}){_UNITS}?")
_ID_BEFORE = re.compile(r"(?<=\w[-.])|(?<=\w)(?=-)")
_CSV_BEFORE = re.compile(r"(?<=[,\[])")
_CSV_AFTER = re.compile(r",[A-Za-z]")


def is_number(value: object) -> TypeGuard[int | float | Decimal]:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def exact(value: int | float | Decimal) -> Number:
    """A float as the decimal that was written, so that 0.1 equals a printed 0.1."""
    return Decimal(repr(value)) if isinstance(value, float) else value


def numbers_in(text: str) -> Iterator[tuple[Number, int]]:
    """Every number that the text prints, with the place where it starts."""
    for match in _RUN.finditer(text):
        for number in _read(match, in_prose=True):
            yield number, match.start()


def number_cell(text: str) -> list[Number]:
    """What a text means if it is one printed number and nothing else. `5%` is 5 and 0.05."""
    match = _RUN.fullmatch(text.strip()) if len(text) <= _LONGEST else None
    if match and (_SINGLE.fullmatch(match["run"]) or _GROUPED.fullmatch(match["run"])):
        return _read(match, in_prose=False)
    return []


def _read(match: re.Match[str], in_prose: bool) -> list[Number]:
    lead, run, tail = match.groups()
    if "(" not in lead and _ID_BEFORE.match(match.string, match.start()):
        return []
    numbers = _split(match, run)
    if not numbers or not (lead or tail):
        return numbers
    percent = "%" in tail or "per" in tail
    if any(sign in lead for sign in MINUS):
        numbers[0] = _negated(numbers[0])
    elif "(" in lead and ")" in tail and len(numbers) == 1:
        # Accounts put a loss in brackets, but a sentence also does so with a share: "5 (12%)".
        numbers = [_negated(numbers[0]), *(numbers if percent and in_prose else ())]
    shift = -2 if percent else SCALES.get(tail.strip(" )"), 0)
    if shift:
        numbers += [shifted(number, shift) for number in numbers[-2 if ")" in tail else -1 :]]
    return numbers


def _split(match: re.Match[str], run: str) -> list[Number]:
    """The numbers in one run. Dates, times, versions, addresses and ids hold none."""
    if "," not in run:
        return _plain(run)
    in_a_row = _CSV_BEFORE.match(match.string, match.start()) or _CSV_AFTER.match(
        match.string, match.end()
    )
    whole = None if in_a_row else _GROUPED.fullmatch(run) or _PAIR.fullmatch(run)
    if whole:
        return [Decimal(digits.replace(",", "")) for digits in whole.groups()]
    return [number for cell in run.split(",") for number in _plain(cell)]


def _plain(run: str) -> list[Number]:
    if len(run) > _LONGEST:
        return []
    if run.isascii() and run.isdigit():
        return [] if run[0] == "0" and len(run) > 1 else [int(run)]
    match = _SINGLE.fullmatch(run) or _PAIR.fullmatch(run)
    return [Decimal(digits) for digits in match.groups()] if match else []


def _negated(number: Number) -> Number:
    return -number if isinstance(number, int) else number.copy_negate()


def shifted(number: Number, places: int) -> Decimal:
    """The number times ten to the power of `places`, with no rounding."""
    sign, digits, exponent = Decimal(number).as_tuple()
    return Decimal((sign, digits, int(exponent) + places))
