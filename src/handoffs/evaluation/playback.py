"""The world as one case recorded it, standing in for the real one.

The runtime asks `Playback.stand_in` who is to perform each step, before it asks anything of the
step's own target. Only steps that stay inside the process, and model calls, keep their target. So
no door is ever built and no write is ever in doubt: there is nothing to send, read back or undo.
"""

from __future__ import annotations

import asyncio
import functools
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

import msgspec

from handoffs.adapters.outside import OutsideEffect
from handoffs.core.effects import Effect
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.facts import Evidence
from handoffs.core.outcomes import Cause, cause
from handoffs.core.packing import Packed
from handoffs.core.payloads import explain, preview
from handoffs.evaluation.cases import Case, Reading, RecordedCall
from handoffs.evaluation.values import masked, rebuilt, same_form
from handoffs.ledger.records import Provenance
from handoffs.runtime.clock import Clock
from handoffs.runtime.durable import Note
from handoffs.runtime.results import Verdict, accept
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Target

Kind: TypeAlias = Literal["unrecorded_read", "unrecorded_question", "other_write", "missing_write"]

_STAYS_INSIDE = ("flow", "worker", "model", "note")
# Code that polls until an answer changes would otherwise get the same one for ever.
MAX_REPEATS = 10


class Departure(msgspec.Struct):
    """Where a worker left the recording. `recorded` has the arguments of the call in its place."""

    kind: Kind
    name: str
    arguments: dict[str, Any]
    recorded: dict[str, Any] | None = None


class _RecordedTime(Clock):
    """Freshness and `hf.now` ask for the date, which is the recording's. Time-outs, budgets and
    gates ask for `now`, which stays real, since other cases share the gates."""

    def __init__(self, start: datetime) -> None:
        self.behind_s = self.now() - start.timestamp()

    def reach(self, moment: datetime) -> None:
        self.behind_s = min(self.behind_s, self.now() - moment.timestamp())

    def datetime(self) -> datetime:
        return datetime.fromtimestamp(self.now() - self.behind_s, UTC)


class _Entry(msgspec.Struct):
    call: RecordedCall
    writes_before: int
    uses: int = 0
    writes_at_use: int = 0


class Playback:
    def __init__(self, case: Case, root: Step) -> None:
        self._root, self._writes = root, 0
        self._last_write: _Entry | None = None
        self._entries: defaultdict[tuple[str, str, bytes], list[_Entry]] = defaultdict(list)
        writes = 0
        for call in case.calls:
            key = call.kind, call.name, same_form(call.arguments)
            self._entries[key].append(_Entry(call, writes))
            writes += call.kind == "write"
        self.departures: list[Departure] = []
        self.misfit: UsageError | None = None  # a recorded value that is not of its tool's type
        self.doubts: dict[str, Cause] = {}  # the writes that were last said to be unknown
        root.run.clock = self._clock = _RecordedTime(case.started_at)
        root.run.stand_in = self.stand_in

    def stand_in(self, step: Step) -> Target[Any]:
        target = step.target
        if target.kind == "sleep":
            return Note(target.name, self._sleep)
        if (target.kind, target.name) == ("note", "now"):
            entry = _first_unused(self._entries_of("now", step))
            return Note("now", functools.partial(self._serve, entry)) if entry else target
        if target.kind in _STAYS_INSIDE and not target.is_write:
            return target
        return Note(target.name, self._answer)

    def missing_writes(self) -> list[Departure]:
        """Each recorded write that took effect and was not made. A repeat that got an earlier
        write's result need not be made again."""
        missing = []
        for (kind, name, _), entries in self._entries.items():
            made = [it for it in entries if kind == "write" and it.call.status == "completed"]
            needed = [it for it in made if not it.call.reused] or made[:1]
            for entry in needed[sum(bool(it.uses) for it in made) :]:
                missing.append(Departure("missing_write", name, entry.call.arguments))
        return missing

    async def _sleep(self, step: Step) -> None:
        self._clock.behind_s -= step.call.plain["seconds"]

    async def _answer(self, step: Step) -> Verdict:
        target = step.target
        kind: Kind
        if target.kind == "question":
            kind, entry = "unrecorded_question", _first_unused(self._entries_of("question", step))
        elif target.kind == "source" or getattr(target, "read_only", False):
            kind, entry = "unrecorded_read", self._reading(self._entries_of("read", step))
        else:
            entries = self._entries_of("write", step)
            kind, entry = "other_write", _first_unused(entries) or self._repeat(step, entries)
            self._writes, self._last_write = self._writes + 1, entry
        if entry:
            return await self._serve(entry, step)
        left = (it.call for each in self._entries.values() for it in each if not it.uses)
        instead = next((call.arguments for call in left if call.name == target.name), None)
        self.departures.append(Departure(kind, target.name, masked(_arguments(step)), instead))
        return await self._end_case()

    async def _end_case(self) -> Verdict:
        """Whatever the worker did next would rest on an answer that was made up."""
        await asyncio.sleep(0)  # the other calls of the same reply are still to be heard
        self._root.close([cause("failed", "not_recorded", "It left the recording.")])
        return Verdict()

    def _entries_of(self, kind: str, step: Step) -> list[_Entry]:
        return self._entries.get((kind, step.target.name, same_form(_arguments(step))), [])

    def _reading(self, entries: list[_Entry]) -> _Entry | None:
        """One that followed as many writes if there is any, or else the next. A used one is
        repeated only if no write may have changed it."""
        alike = [it for it in entries if it.writes_before == self._writes]
        unchanged = [it for it in entries if it.uses and it.writes_at_use == self._writes]
        again = unchanged[-1] if unchanged and unchanged[-1].uses <= MAX_REPEATS else None
        order = _first_unused(alike), again if alike else None, _first_unused(entries), again
        return next((it for it in order if it and not self._has_aged(it.call)), None)

    def _has_aged(self, call: RecordedCall) -> bool:
        """Whether it was fresh when it was read and is no longer, as a live reading would be."""
        told = _provenance(call, self._clock.datetime())
        fact = told.fact("", call.name, {}, None)
        return told.read_at.timestamp() <= fact.fresh_until < self._clock.datetime().timestamp()

    def _repeat(self, step: Step, entries: list[_Entry]) -> _Entry | None:
        """The door would not send these again: one with a key, and a model's last write."""
        last = entries[-1] if entries else None
        by_model = last is self._last_write and step.parent and step.parent.target.is_model
        is_dropped = getattr(step.target, "key", None) or by_model
        return last if last and is_dropped and last.uses <= MAX_REPEATS else None

    async def _serve(self, entry: _Entry, step: Step) -> Verdict:
        call, is_repeat = entry.call, bool(entry.uses)
        entry.uses, entry.writes_at_use = entry.uses + 1, self._writes
        await asyncio.sleep(0)  # calls that were made together are all made before time moves
        self._clock.reach(call.at or self._clock.datetime())
        verdict = Verdict()
        if call.status in ("completed", "partial"):
            try:
                accept(step, value_for(step.target, call), verdict)
            except UsageError as error:
                self.misfit = error
                return await self._end_case()
        elif call.reading:
            verdict.payload = Packed(call.value, step.run.secrets).payload
        self.doubts.pop(step.call.digest, None)
        if call.status != "completed":
            message = call.message or f"{call.name} was {call.status}."
            verdict.causes.append(why := cause(call.status, call.code or call.status, message))
            if call.code == "effect_unknown":
                self.doubts[step.call.digest] = why
        elif call.kind == "write":
            _list_as_made(step, reused=call.reused or is_repeat)
        if step.target.kind == "source" and verdict.payload:
            step.told = told = _provenance(call, self._clock.datetime())
            told.revision = step.run.next_revision(call.name, step.call.plain, told.address)
            id = f"{step.run.id}/{step.id}"
            step.fact = told.fact(id, call.name, step.call.plain, verdict.payload.plain())
        step.handed = Evidence([step.handed, *call.rechecked])
        step.inferred, step.backed = call.inference, True
        return verdict


def value_for(target: Target[Any], call: RecordedCall) -> Any:
    """The recorded value as this target would have returned it."""
    output = target.output
    try:
        value = rebuilt(call.value, call.types, output.reader, lambda _: Evidence())
        return output.validate(value) if output.validate else value
    except (Unrecordable, ValueError) as error:
        raise UsageError(
            f"the value of {call.name} does not fit its type ({explain(error).rstrip('.')}). "
            "Correct it, or export it again."
        ) from None


def _arguments(step: Step) -> Any:
    """As the ledger would hold them."""
    assert step.call.payload
    return step.call.payload.plain()


def _first_unused(entries: list[_Entry]) -> _Entry | None:
    return next((entry for entry in entries if not entry.uses), None)


def _provenance(call: RecordedCall, now: datetime) -> Provenance:
    return Provenance(call.at or now, **msgspec.structs.asdict(call.reading or Reading()))


def _list_as_made(step: Step, reused: bool) -> None:
    """So that its caller's outcome lists the write, and `hf.compensate` can ask to undo it."""
    run, target, name = step.run, step.target, step.target.name
    step.effect = Effect(
        id=step.id,
        name=name,
        action=f"{name}({preview(step.call.plain)})",
        state="submitted",
        run=run.id,
        step=step.id,
        at=run.clock.datetime(),
        call=step.call.digest,
        reused=reused,
    )
    step.announce()
    run.effects.note(step.id, step.effect)
    run.effects.calls[step.id] = (OutsideEffect(name) if target.is_write else target), step.call
