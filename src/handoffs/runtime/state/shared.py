"""One shared state as its run holds it: every write, and who has read what.

It is built from the ledger's records alone, so a write counts even if its writer is never
executed again. A read is no step, and so the version that each one saw is recorded beside them.
"""

from __future__ import annotations

import asyncio
import bisect
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.deltas import delta
from handoffs.core.facts import NO_EVIDENCE, Evidence
from handoffs.core.outcomes import Cause, Completed, cause
from handoffs.core.payloads import Payload, encode
from handoffs.core.versions import Basis, Versions
from handoffs.ledger.records import Seen, Wrote

if TYPE_CHECKING:
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.runs import Run
    from handoffs.runtime.state.forms import Form, M
    from handoffs.runtime.steps import Step

_NO_BRANCH = "-"  # of a record that only names keys, and stands for no look


def _end_of(seen: Seen) -> tuple[int, int]:
    return seen.progress, seen.last


class Reader:
    """One branch's reads. Each is known by the branch's progress, and its count since then."""

    def __init__(self, recorded: list[Seen]) -> None:
        self._recorded = recorded
        self.place = (-1, 0)
        self.unrecorded: Seen | None = None
        self.version = 0  # the last that it saw
        self.keys: dict[str, int] = {}  # read since its last write, each at which version

    def advance(self, progress: int) -> int | None:
        """Count a read. Returns the version that it saw in an earlier execution, if any."""
        self.place = progress, self.place[1] + 1 if progress == self.place[0] else 1
        recorded = self._recorded
        at = bisect.bisect_left(recorded, self.place, key=_end_of)
        if at == len(recorded):
            return None
        if at and recorded[at].progress > progress == recorded[at - 1].progress:
            at -= 1  # the code now reads more often here
        return recorded[at].version


class Shared:
    def __init__(self, run: Run, id: str) -> None:
        self.run, self.id = run, id
        self.versions = Versions()
        self.shapes = Versions()  # of each key's value, as text
        self.writes: list[Wrote] = []
        self.lock = threading.RLock()  # a `def` worker reads from a thread
        self.supervisors: set[str] = set()  # the steps from which stale entries are hidden
        self.maker: object = None
        self.last_writes: dict[str, tuple[int, Completed[None]]] = {}  # by the writing step
        self._reads: dict[str, dict[str, int]] = {}  # by step, with those of the steps below it
        self._readers: dict[tuple[str, str], Reader] = {}
        self._recorded: dict[tuple[str, str], list[Seen]] = {}
        self._unrecorded: list[tuple[Step, Seen, Reader | None]] = []
        self._evidence: dict[int, Evidence] = {}
        self._rested: set[tuple[str, int]] = set()
        for record in run.history.states.setdefault(id, []):
            if isinstance(record, Wrote):
                self._take_in(record, self._recorded_lineage(record.step))
                continue
            self._note(self._recorded_lineage(record.step), record.keys, record.version)
            earlier = self._recorded.setdefault((record.step, record.branch), [])
            while earlier and _end_of(earlier[-1]) >= (record.progress, record.first):
                earlier.pop()  # a later execution made that read anew
            earlier.append(record)

    def _recorded_lineage(self, id: str) -> Iterator[str]:
        while log := self.run.history.steps.get(id):
            yield id
            id = log.start.parent

    # Reading

    def reader(self, branch: Branch) -> Reader:
        name, log = (branch.step.id, branch.path), branch.step.log
        if name not in self._readers:
            # A step that had built nothing on its reads does better to see the present.
            replays = log and (log.children or log.end)
            self._readers[name] = Reader(self._recorded.get(name, []) if replays else [])
        return self._readers[name]

    def look(self, branch: Branch) -> tuple[int, bool]:
        """The version that this branch sees now, and whether that is a replay."""
        reader = self.reader(branch)
        version = recorded = reader.advance(branch.progress)
        if version is None:
            version = self.versions.latest
            self._record(branch, reader, version)
        # A replay that has made fewer calls than its record must still see its own writes.
        reader.version = version = max(reader.version, version)
        return version, recorded is not None

    def _record(self, branch: Branch, reader: Reader, version: int) -> None:
        # One record for the reads of one turn of the loop. It is queued ahead of the task of any
        # step that they lead to, and so is on disk before that step is.
        progress, count = reader.place
        seen = reader.unrecorded
        if seen and (seen.progress, seen.version) == (progress, version):
            seen.last = count
        else:
            seen = Seen(self.id, branch.step.id, version, progress, count, count, branch.path)
            reader.unrecorded = self._queue(branch.step, seen, reader)

    def _queue(self, step: Step, seen: Seen, reader: Reader | None = None) -> Seen:
        if not self._unrecorded:
            self.run.loop.call_soon_threadsafe(self.flush)
        self._unrecorded.append((step, seen, reader))
        return seen

    def read(self, branch: Branch, keys: Iterable[str], version: int, replayed: bool) -> None:
        """The branch has been given these keys, by a `look` at this version."""
        reader, step, keys = self.reader(branch), branch.step, list(keys)
        reader.keys |= dict.fromkeys(keys, version)
        if not replayed:
            self.count_as_read(step, keys, version, reader.unrecorded)
        for key in () if branch.aside else keys:
            written = self.versions.revision(key, version).version
            if (step.id, written) not in self._rested and self.evidence(written):
                self._rested.add((step.id, written))
                step.tally.rest_on(self.carrier(written))

    def _note(self, lineage: Iterable[str], keys: Iterable[str], version: int) -> None:
        for id in lineage:
            self._reads.setdefault(id, {}).update(dict.fromkeys(keys, version))

    def count_as_read(
        self, step: Step, keys: Collection[str], version: int, seen: Seen | None = None
    ) -> None:
        """Make a step's result rest on these keys, in the record `seen` if that can take them."""
        if seen is None or seen.version != version:
            seen = self._queue(step, Seen(self.id, step.id, version, 0, 0, 0, _NO_BRANCH))
        seen.keys += tuple(key for key in keys if key not in seen.keys)
        self._note((each.id for each in step.lineage()), keys, version)

    def reads_of(self, step: str) -> dict[str, int]:
        """What a step and those below it have read, and not since replaced themselves."""
        with self.lock:
            return dict(self._reads.get(step, {}))

    def flush(self) -> None:
        with self.lock:
            due, self._unrecorded = self._unrecorded, []
            for reader in filter(None, (reader for _, _, reader in due)):
                reader.unrecorded = None
        for step, seen, _ in due:
            if not step.closed:
                step.announce()
                self.run.append(seen)

    def value(self, form: Form[M], version: int, keys: Collection[str] | None = None) -> M:
        """A copy of one version. Given `keys`, its other keys may be at their defaults."""
        with self.lock:
            plain, shapes = self.versions.plain(version), self.shapes.plain(version)
        part = plain if keys is None else form.part(plain, keys)
        return form.build(part, shapes, self.run.history.evidence_of)

    def evidence(self, version: int) -> Evidence:
        if version not in self._evidence:
            log = self.run.history.steps.get(self.writes[version].step) if version else None
            self._evidence[version] = log.evidence if log else NO_EVIDENCE
        return self._evidence[version]

    def carrier(self, version: int) -> Completed[None]:
        """An outcome by which the evidence of a write can be handed on."""
        id = f"{self.run.id}/{self.writes[version].step}"
        return Completed(None, id=id, evidence=self.evidence(version))

    # Writing

    def write(
        self,
        step: Step,
        by: str,
        plain: Mapping[str, Any],
        shapes: Mapping[str, str],
        bases: dict[str, Basis],
    ) -> int:
        """Record what is new in these keys."""
        old, old_shapes = self.versions.plain(), self.shapes.plain()
        deltas = {key: delta(old.get(key), it) for key, it in plain.items()}
        reshaped = {
            key: delta(old_shapes.get(key), shapes[key])
            for key in plain
            if shapes[key] != old_shapes.get(key, "")
        }
        version, value = len(self.writes), Payload(msgspec.Raw(encode(deltas)))
        record = Wrote(self.id, step.id, by, value, bases, reshaped)
        self._evidence[version] = step.evidence() if version else NO_EVIDENCE
        if asyncio._get_running_loop() is self.run.loop:
            self.flush()
            self.run.append(record)
        else:  # the initial value, when the first use is in a thread
            self.run.loop.call_soon_threadsafe(self.run.append, record)
        with self.lock:
            self._take_in(record, (each.id for each in step.lineage()))
        return version

    def _take_in(self, record: Wrote, lineage: Iterable[str]) -> None:
        deltas = record.value.plain()
        self.versions.add(deltas, record.bases)
        self.shapes.add(record.shapes, {})
        self.writes.append(record)
        answered = self.versions.feedback(deltas.keys())
        for reads in filter(None, map(self._reads.get, lineage)):
            for key in answered:
                reads.pop(key, None)

    def outdated(self, reads: Mapping[str, int], stale_too: bool = True) -> str:
        """What is wrong with resting on these reads now, as part of a sentence."""
        for key in self.versions.replaced(reads):
            changed = self.versions.revision(key).changed
            by = self.writes[changed].by
            return f"`{key}` as of version {reads[key]}, which {by} replaced in version {changed}"
        for key in sorted(self.versions.stale().intersection(reads)) if stale_too else ():
            return f"`{key}`, which is stale"
        return ""


class RunStates:
    """The shared states of one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._shared: dict[str, Shared] = {}

    def get(self, id: str) -> Shared:
        return self._shared.get(id) or self._shared.setdefault(id, Shared(self._run, id))

    def closing(self, step: Step, has_result: bool) -> list[Cause]:
        """Record a step's last reads, and say whether a worker's result has been overtaken."""
        for id in list(self._run.history.states):
            self.get(id).flush()
        return self.overtaken(step) if has_result else []

    def overtaken(self, step: Step) -> list[Cause]:
        """A cause for each state in which something that this worker read has been replaced."""
        causes = []
        for shared in map(self.get, list(self._run.history.states)):
            shared.flush()
            if step.target.kind == "worker" and (reads := shared.reads_of(step.id)):
                # A supervisor knows where the result is to go, and so what is only feedback.
                supervised = any(each.id in shared.supervisors for each in step.lineage())
                with shared.lock:
                    problem = shared.outdated(reads, stale_too=not supervised)
                if problem:
                    message = f"{step.target.name} rests on {problem}. Hand it off again."
                    causes.append(cause("stale", "stale_version", message))
        return causes
