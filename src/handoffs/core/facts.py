"""Facts: what a source answered, when it was true, and whether it still serves."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, overload

import msgspec

CheckResult = Literal["holds", "does_not_hold", "stale", "not_established"]

CLOCK_SKEW = timedelta(seconds=300)

_canonical = msgspec.json.Encoder(order="sorted").encode


class Fact(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One recorded call of a source. `value` and `scope` are plain JSON data."""

    id: str
    source: str
    scope: dict[str, Any]
    value: Any
    origin: str
    as_of: datetime
    read_at: datetime
    revision: int = 1
    version: str | None = None
    max_age: float | None = None
    final: bool = False
    hearsay: bool = False
    address: str = ""  # tells apart the clients that a source is given through `context=`

    @property
    def subject(self) -> tuple[str, bytes]:
        """What was read. A later fact about the same subject replaces an earlier one."""
        return self.source, _canonical(self.scope) + self.address.encode()

    @property
    def sourced(self) -> bool:
        return not self.hearsay

    @property
    def recency(self) -> tuple[float, int]:
        """Sorts the most recently read fact first."""
        return -self.read_at.timestamp(), -self.revision

    @property
    def fresh_until(self) -> float:
        """The last moment, in Unix time, at which `freshness` is sure to hold."""
        if self.as_of - self.read_at > CLOCK_SKEW:
            return -math.inf
        if self.final or self.max_age is None:
            return math.inf
        return self.as_of.timestamp() + self.max_age

    def freshness(self, at: datetime) -> CheckResult:
        """Judge a use of this fact at the time `at`."""
        if self.read_at > at or self.as_of - at > CLOCK_SKEW:
            return "not_established"
        if self.final or self.max_age is None:
            return "holds"
        return "stale" if (at - self.as_of).total_seconds() > self.max_age else "holds"


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    """One check of one result. `cites` holds the ids of the facts that decided it."""

    name: str
    result: CheckResult
    detail: str = ""
    cites: tuple[str, ...] = ()


class Evidence(Sequence[Fact]):
    """The facts behind a result, each once, in the order they were gathered.

    It links to the evidence of other results instead of copying it, so a long chain of
    handoffs that pass their results along takes memory in proportion to its length.
    """

    __slots__ = ("_facts", "_parts", "fresh_until", "recency", "sourced")

    def __init__(self, parts: Iterable[Fact | Evidence] = ()) -> None:
        self._parts = tuple(filter(None, parts))
        self._facts: tuple[Fact, ...] | None = None
        self.sourced: bool = any(part.sourced for part in self._parts)
        self.fresh_until: float = min((part.fresh_until for part in self._parts), default=math.inf)
        self.recency: tuple[float, int] = min((it.recency for it in self._parts), default=(0, 0))

    def outdated(self, at: datetime) -> list[Fact]:
        """Those of the latest facts that do not serve at the time `at`."""
        if at.timestamp() < self.fresh_until:
            return []
        return [fact for fact in self.latest() if fact.freshness(at) != "holds"]

    def latest(self) -> list[Fact]:
        """The most recently read fact for each source and scope."""
        by_age = sorted(self.walk(set()), key=lambda fact: (fact.read_at, fact.revision))
        return list({fact.subject: fact for fact in by_age}.values())

    def newest_first(self) -> Iterator[Fact]:
        """Older evidence is not visited until it is asked for."""
        seen: set[str | int] = set()
        due: list[tuple[tuple[float, int], int, Fact | Evidence]] = [(self.recency, 0, self)]
        while due:
            _, _, newest = heapq.heappop(due)
            if isinstance(newest, Fact):
                yield newest
                continue
            for part in newest._parts:
                if (mark := _mark(part)) not in seen:
                    seen.add(mark)
                    heapq.heappush(due, (part.recency, -len(seen), part))

    def walk(self, seen: set[str | int]) -> Iterator[Fact]:
        """The facts that no earlier walk with this `seen` has met. Keep what was walked alive."""
        stack: list[Fact | Evidence] = [self]
        while stack:
            part = stack.pop()
            if (mark := _mark(part)) not in seen:
                seen.add(mark)
                if isinstance(part, Fact):
                    yield part
                else:
                    stack.extend(reversed(part._parts))

    def _all(self) -> tuple[Fact, ...]:
        if self._facts is None:
            self._facts = tuple(self.walk(set()))
        return self._facts

    @overload
    def __getitem__(self, index: int) -> Fact: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Fact]: ...
    def __getitem__(self, index: int | slice) -> Fact | Sequence[Fact]:
        return self._all()[index]

    def __iter__(self) -> Iterator[Fact]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def __bool__(self) -> bool:
        return bool(self._parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._all() == tuple(other)

    def __repr__(self) -> str:
        return f"Evidence({list(self)!r})"


def _mark(part: Fact | Evidence) -> str | int:
    return part.id if isinstance(part, Fact) else id(part)


NO_EVIDENCE = Evidence()
