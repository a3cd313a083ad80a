"""Checking the marked fields of a result against the facts behind it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from handoffs.core import corrections
from handoffs.core.arithmetic import meanings, operands_of
from handoffs.core.facts import Check, CheckResult, Evidence, Fact
from handoffs.core.formulas import BadFormula
from handoffs.core.markers import Input, Observed, Quoted, Recomputed
from handoffs.core.matching import Index, Reading
from handoffs.core.numbers import is_number
from handoffs.core.outcomes import Completed
from handoffs.core.passages import has_words
from handoffs.core.shapes import ABSENT, Claim, Shapes, field_of
from handoffs.core.values import Unordered, equal

if TYPE_CHECKING:
    from handoffs.core.calculations import Calculation
else:

    def __getattr__(name):
        if name != "Calculation":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from handoffs.core.calculations import Calculation

        return Calculation


__all__ = ["Calculation", "Claims", "Input", "Observed", "Quoted", "Recomputed", "claims_in"]

_FLOAT_TOLERANCE = 1e-9
_SHORT = 24  # characters of a number that a detail may repeat
_RECENT_FACTS = 16
_WIDENING = 16
_CORRECTED = 10
_BEST_FIRST: tuple[CheckResult, ...] = ("holds", "stale", "not_established", "does_not_hold")


def claims_in(annotation: Any) -> Claims | None:
    """The claims that an output type makes, or None if it has no marker or `Calculation`."""
    shapes = Shapes(annotation)
    return Claims(shapes) if shapes.root.marked else None


class Claims:
    """The markers of one output type."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes

    def check(
        self, value: Any, evidence: Evidence, inputs: Mapping[str, Any], at: datetime, own: int = 0
    ) -> list[Check]:
        """One check for each marked field of the value, as used at the time `at`.

        `own` is how many results the worker itself read or was handed.
        """
        claims = list(self._shapes.claims(value))
        checks: dict[int, Check] = {}
        unsettled = list(range(len(claims)))
        for recent in _ever_more_of(evidence, own + _RECENT_FACTS):
            judge = _Judge(recent, inputs, at)
            checks |= {place: judge.check(claims[place]) for place in unsettled}
            unsettled = [
                place
                for place in unsettled
                if checks[place].result != "holds"
                and not isinstance(claims[place].marker, Recomputed)
            ]
            if not unsettled:
                break
        return list(checks.values())

    def corrections(
        self, value: Any, checks: list[Check], evidence: Evidence, inputs: Mapping[str, Any]
    ) -> list[str]:
        """What would be right, for the claims whose `checks` did not hold."""
        pairs = zip(self._shapes.claims(value), checks, strict=True)
        wrong = [claim for claim, check in pairs if check.result == "does_not_hold"]
        judge = _Judge(Evidence(evidence.latest()), inputs, datetime.max)
        lines: list[str] = []
        for path, marker, _, holder in wrong[:_CORRECTED]:
            if isinstance(marker, Observed):
                lines += corrections.observed(path, marker.field, judge.in_scope(marker))
            # Computed from a field that is itself wrong, it would mislead.
            elif isinstance(marker, Recomputed) and _only_recomputed(wrong):
                lines += corrections.computed(path, marker.fn(holder))
        return lines

    def reads_to_make(self, evidence: Evidence, inputs: Mapping[str, Any]) -> list[str]:
        """The calls that the answer's own fields name by their scope, and that have no result."""
        judge, lines = _Judge(evidence, inputs, datetime.max), []
        for name, source, marker in self._observed_fields():
            with contextlib.suppress(KeyError):  # an input that the handoff lacks
                if marker.scope and not judge.in_scope(marker):
                    lines.append(corrections.read(name, source, judge.scope_of(marker)))
        return lines[:_CORRECTED]

    def sources_to_read(self, evidence: Evidence) -> list[str]:
        """Those that the answer's own fields name, and of which there is no reading."""
        named = dict.fromkeys(source for _, source, _ in self._observed_fields())
        read = {fact.source for fact in evidence} if named else ()
        return [source for source in named if source not in read]

    def _observed_fields(self) -> Iterator[tuple[str, str, Observed]]:
        root = self._shapes.root
        for name, shape in root.parts.items() if root.kind == "record" else ():
            for marker in shape.markers:
                if isinstance(marker, Observed) and marker.source:
                    yield name, marker.source, marker


def _only_recomputed(claims: list[Claim]) -> bool:
    return all(isinstance(claim.marker, Recomputed) for claim in claims)


def _ever_more_of(evidence: Evidence, count: int) -> Iterator[Evidence]:
    """The newest facts, then more, and at last all, so that a chain does not index its whole past.

    Only a newer fact can replace one, so what holds against the newest holds against all.
    """
    facts: list[Fact] = []
    older = evidence.newest_first()
    while len(facts := [*facts, *islice(older, count - len(facts))]) == count:
        yield Evidence(reversed(facts))
        count *= _WIDENING
    yield evidence


class _Judge:
    """Judges the claims of one result, so that they share the work of indexing its facts."""

    def __init__(self, evidence: Evidence, inputs: Mapping[str, Any], at: datetime) -> None:
        self._evidence = evidence
        self._inputs = inputs
        self._at = at
        self._indexes: dict[tuple[str | None, str | None], Index] = {}
        self._in_scope: dict[tuple[str | None, str], set[Reading]] = {}
        self._all_readings: dict[str, Reading] = {}

    def check(self, claim: Claim) -> Check:
        path, marker, value, _ = claim
        if value is ABSENT:
            detail = (
                f"`{path}` is missing or of a type that cannot be checked. Return it as declared."
            )
            return Check(path, "not_established", detail)
        if isinstance(marker, Observed):
            return self._observed(path, marker, value)
        if isinstance(marker, Quoted):
            return self._quoted(path, marker, value)
        if isinstance(marker, Recomputed):
            return _recomputed(claim, marker)
        return self._calculated(path, field_of(value, "formula"), field_of(value, "value"))

    def in_scope(self, marker: Observed) -> list[Reading]:
        return [it for it in self._readings(marker.source, self.scope_of(marker)) if it.counts]

    def scope_of(self, marker: Observed) -> dict[str, Any]:
        scope: dict[str, Any] = to_jsonable_python(self._with_inputs(marker.scope))
        return scope

    def _observed(self, path: str, marker: Observed, value: Any) -> Check:
        try:
            scope = self.scope_of(marker)
        except KeyError as missing:
            detail = (
                f"`{path}` cannot be checked, because the handoff has no input named {missing}. "
                "Pass it to the handoff by that name."
            )
            return Check(path, "not_established", detail)
        where = _described(marker.source, scope)
        readings = self._readings(marker.source, scope)
        if not any(reading.counts for reading in readings):
            return _unsupported(path, where, readings)
        index, claimed = self._index(marker.source, marker.field), _as_data(value, by_alias=False)
        found = index.with_value(claimed) & readings
        if not found and (aliased := _as_data(value, by_alias=True)) != claimed:
            found = index.with_value(aliased) & readings
        if found:
            return self._cite(path, found)
        part = f"`{marker.field}` in " if marker.field else ""
        detail = (
            f"`{path}`{_shown(' is {}, which', claimed)} was not found in {part}the result of "
            f"{where}. Copy it exactly and whole from one result. Do not estimate it, and do not "
            "take it from the arguments of the call."
        )
        return Check(path, "does_not_hold", detail, _ids(readings))

    def _quoted(self, path: str, marker: Quoted, value: Any) -> Check:
        where = _described(marker.source, {})
        passages = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
        if not passages or not all(isinstance(text, str) and has_words(text) for text in passages):
            detail = (
                f"`{path}` holds no passage. Copy one word for word from the result of {where}."
            )
            return Check(path, "does_not_hold", detail)
        readings = self._readings(marker.source, {})
        if not any(reading.counts for reading in readings):
            return _unsupported(path, where, readings)
        found = [self._index(marker.source, None).with_passage(text) for text in passages]
        if all(found):
            return self._cite(path, *found)
        detail = (
            f"`{path}` is not a passage in the result of {where}. Copy one unbroken passage word "
            "for word. Do not reword or shorten it, and do not quote the arguments of the call."
        )
        return Check(path, "does_not_hold", detail, _ids(readings))

    def _calculated(self, path: str, formula: Any, value: Any) -> Check:
        if not isinstance(formula, str) or not is_number(value):
            detail = f"`{path}` is not a calculation. Give a number and its formula."
            return Check(path, "does_not_hold", detail)
        index = self._index(None, None)
        try:
            operands = operands_of(formula, value, lambda n: index.with_number(n).total())
        except BadFormula as error:
            return Check(path, "does_not_hold", f"`{path}`: {error}")
        found = [{r for n in meanings(o) for r in index.with_number(n)} for o in operands]
        if all(found):
            return self._cite(path, *found)
        unread = [
            f"{o.number}" for o, readings in zip(operands, found, strict=True) if not readings
        ]
        detail = (
            f"The formula of `{path}` uses {', '.join(unread[:5])}, which no tool returned. "
            "Use only numbers copied exactly from tool results, and write out every step."
        )
        return Check(path, "does_not_hold", detail, _ids(self._readings(None, {})))

    def _cite(self, path: str, *supports: Collection[Reading]) -> Check:
        """Each part is as good as its best fact, and the claim is as good as its worst part."""
        parts = []
        for readings in supports:
            best = min(map(self._standing, readings), key=_BEST_FIRST.index)
            parts.append((best, [r for r in readings if self._standing(r) == best]))
        result = max((standing for standing, _ in parts), key=_BEST_FIRST.index)
        cited = {r for standing, readings in parts if standing == result for r in readings}
        if result == "holds":
            return Check(path, result, cites=_ids(cited))
        fact = min((reading.fact for reading in cited), key=lambda fact: fact.id)
        if fact.id not in self._current:
            why = "that a later one has replaced. Use the latest result."
        elif result == "stale":
            age = (self._at - fact.as_of).total_seconds()
            why = f"that is {age:.0f} s old, past its limit of {fact.max_age:g} s. Call it again."
        else:
            why = "that is dated in the future. Check the source's clock, then call it again."
        detail = f"`{path}` rests on a result of `{fact.source}` {why}"
        return Check(path, result, detail, _ids(cited))

    def _standing(self, reading: Reading) -> CheckResult:
        return reading.fact.freshness(self._at) if reading.fact.id in self._current else "stale"

    @cached_property
    def _current(self) -> set[str]:
        return {fact.id for fact in self._evidence.latest()}

    def _readings(self, source: str | None, scope: dict[str, Any]) -> set[Reading]:
        key = source, repr(scope)
        if key not in self._in_scope:
            self._in_scope[key] = {
                self._all_readings.get(fact.id)
                or self._all_readings.setdefault(fact.id, Reading(fact))
                for fact in self._evidence
                if source in (None, fact.source)
                and all(equal(fact.scope.get(name, ABSENT), part) for name, part in scope.items())
            }
        return self._in_scope[key]

    def _index(self, source: str | None, field: str | None) -> Index:
        if (source, field) not in self._indexes:
            self._indexes[source, field] = Index(list(self._readings(source, {})), field)
        return self._indexes[source, field]

    def _with_inputs(self, part: Any) -> Any:
        if isinstance(part, Input):
            if part.name not in self._inputs:
                raise KeyError(part.name)
            given = self._inputs[part.name]
            return given.value if isinstance(given, Completed) else given
        if isinstance(part, dict):
            return {name: self._with_inputs(item) for name, item in part.items()}
        return list(map(self._with_inputs, part)) if isinstance(part, list | tuple) else part


def _as_data(value: Any, *, by_alias: bool) -> Any:
    """The value as JSON data, but a decimal stays a number and a set keeps having no order."""

    def restored(data: Any, original: Any) -> Any:
        if isinstance(original, Decimal) and original.is_finite():
            return original
        if isinstance(data, list) and isinstance(original, set | frozenset):
            return Unordered(data)
        if isinstance(data, list) and isinstance(original, list | tuple):
            return list(map(restored, data, original)) if len(data) == len(original) else data
        if isinstance(data, dict):
            return {name: restored(part, field_of(original, name)) for name, part in data.items()}
        return data

    return restored(to_jsonable_python(value, by_alias=by_alias), value)


def _recomputed(claim: Claim, marker: Recomputed) -> Check:
    path = claim.path
    try:
        computed = marker.fn(claim.holder)
        right, stated = (_as_data(part, by_alias=False) for part in (computed, claim.value))
    except Exception as error:
        # Only the type: the message of an exception often repeats the rejected value.
        detail = (
            f"`{path}` could not be computed again: its function raised {type(error).__name__}. "
            "Check the fields that it is computed from."
        )
        return Check(path, "not_established", detail)
    if equal(stated, right, _FLOAT_TOLERANCE):
        return Check(path, "holds")
    detail = (
        f"`{path}`{_shown(' is {}, which', stated)} does not follow from the other fields"
        f"{_shown(': they give {}', right)}. Correct it."
    )
    return Check(path, "does_not_hold", detail)


def _unsupported(path: str, where: str, readings: Collection[Reading]) -> Check:
    if readings:
        why = f"the result of {where} is hearsay or only repeats the arguments of the call"
        step = "Take it from a tool that reads the real data."
    else:
        why, step = f"there is no result of {where}", "Make that call and copy from its result."
    return Check(path, "does_not_hold", f"Nothing supports `{path}`: {why}. {step}", _ids(readings))


def _described(source: str | None, scope: dict[str, Any]) -> str:
    arguments = ", ".join(
        # An input may be another worker's text, so a long one is not repeated.
        f"{name}={text if len(text := json.dumps(part)) <= 80 else '...'}"
        for name, part in scope.items()
    )
    if source is None:
        return f"a tool call with {arguments}" if scope else "a tool call"
    return f"`{source}({arguments})`" if scope else f"`{source}`"


def _shown(template: str, value: Any) -> str:
    """A phrase about a short number or a boolean. Any other value is never repeated."""
    if (
        isinstance(value, int | float | Decimal)
        and len(text := f"{Decimal(str(+value))}") <= _SHORT
    ):
        return template.format(json.dumps(value) if isinstance(value, bool) else text)
    return ""


def _ids(readings: Collection[Reading]) -> tuple[str, ...]:
    return tuple(sorted(reading.fact.id for reading in readings))
