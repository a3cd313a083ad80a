"""One write of a shared state: a step that checks it, merges it and records it, all at once."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.outcomes import BaseOutcome, Completed, Outcome, Stop
from handoffs.core.packing import Packed
from handoffs.core.payloads import canonical, digest, encode, explain
from handoffs.core.versions import Basis
from handoffs.runtime.branches import Branch
from handoffs.runtime.calls import settle
from handoffs.runtime.durable import Note
from handoffs.runtime.faults import describe
from handoffs.runtime.state.forms import Form
from handoffs.runtime.state.shared import Shared
from handoffs.runtime.state.validation import patched
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call


def is_inference(outcome: BaseOutcome) -> bool:
    return outcome.inference or not (outcome.evidence.sourced or outcome.effects)


@dataclasses.dataclass
class Write:
    """A proposed change. A value in `patch` may be an outcome, which brings its evidence along."""

    shared: Shared
    form: Form[Any]
    patch: Mapping[str, Any]
    expected: Mapping[str, int]  # for each key of the patch, the version that the writer saw
    by: str
    rests_on: Mapping[str, int] = dataclasses.field(default_factory=dict)
    tentative: Sequence[str] = ()
    grounds: Sequence[Outcome[Any]] = ()  # whose evidence the plain values in the patch have
    inference: bool = True  # of those plain values
    validated: Collection[str] = ()  # the keys whose values have been through their validators

    async def send(self, caller: Branch) -> Outcome[int]:
        """Its outcome, whose value is the state's new version."""
        secrets = caller.step.run.secrets
        try:
            # The values are left to the state's own record, which holds only what is new in them.
            summary = digest(canonical(Packed(dict(self.patch), secrets).plain))
        except Unrecordable:
            summary = ""
        expected = {str(key): version for key, version in self.expected.items()}
        inputs = {"state": self.shared.id, "expected": expected, "patch": summary}
        call = Call("apply", inputs, secrets)
        given: list[Any] = [each for each in self.patch.values() if isinstance(each, BaseOutcome)]
        call.outcomes = [*given, *self.grounds]
        return await settle(Step.under(caller, Note("apply", self._perform), call))

    async def _perform(self, step: Step) -> int:
        # Nothing here awaits, so no other write comes between the check and the record.
        with self.shared.lock:
            try:
                return self._write(step)
            except (UsageError, ValueError) as error:
                problem = str(error) if isinstance(error, UsageError) else explain(error)
                message = f"The patch by {self.by} does not fit {self.form.name}: {problem}"
                raise Stop(
                    "rejected", "invalid_patch", f"{message.rstrip('.')}. Nothing was changed."
                ) from None

    def _write(self, step: Step) -> int:
        shared, form, versions = self.shared, self.form, self.shared.versions
        form.check_keys(self.patch, "it")
        values = {key: _value_of(key, given) for key, given in self.patch.items()}
        feedback = versions.feedback(values.keys())
        rests_on = {key: seen for key, seen in self.rests_on.items() if key not in feedback}
        if problem := shared.outdated(rests_on):
            message = f"The result of {self.by} rests on {problem}. Read again, and redo it."
            raise Stop("stale", "stale_version", message)
        whole, old_shapes = versions.plain(), shared.shapes.plain()
        before = form.part(whole, values)
        conflicts, validated = versions.replaced(self.expected), self.validated
        if conflicts:
            # So that a merge gets two values of one kind. Some are valid only once merged.
            with contextlib.suppress(ValueError):
                proposed = patched(form.model, self._present(values), values, validated)
                values, validated = {key: getattr(proposed, key) for key in values}, list(values)
            values |= self._merged(step, conflicts, values)
        value = patched(form.model, self._present(values), values, validated)
        after, shapes = form.pack(value, step.run.secrets)
        written, bases = {}, {}
        for key in filter(lambda key: key in before or key not in whole, after):
            same = key in before and encode(before[key]) == encode(after[key])
            same = same and _alike(old_shapes.get(key, ""), shapes[key])
            if key in values or not same:  # a validator may change further keys
                written[key] = after[key]
                bases[key] = self._basis(step, key, rests_on, same, key in conflicts)
        return shared.write(step, self.by, written, shapes, bases)

    def _present(self, keys: Collection[str]) -> dict[str, Any]:
        """A copy of as much of the state as validating these keys needs."""
        versions = self.shared.versions
        value = self.shared.value(self.form, versions.latest, keys)
        needed = self.form.part(versions.plain(), keys)
        return {key: getattr(value, key) for key in self.form.keys if key in needed}

    def _merged(self, step: Step, keys: list[str], values: dict[str, Any]) -> dict[str, Any]:
        form = self.form
        if unmerged := {key: self.expected[key] for key in keys if key not in form.merges}:
            assert step.parent
            # So that a worker which ignores the refusal cannot pass for having written.
            self.shared.count_as_read(step.parent, unmerged, min(unmerged.values()))
            message = (
                f"{self.by} wrote over {self.shared.outdated(unmerged)}. Nothing was changed. "
                "Read again and redo it, or give the state a `merge=`."
            )
            raise Stop("stale", "stale_version", message)
        current, merged = self._present(keys), {}
        for key in keys:
            try:
                merged[key] = form.merges[key](current[key], values[key])
                if merged[key] is None and values[key] is not None:
                    raise TypeError("it returned None")
            except Exception as error:
                problem = describe(error, step.run.secrets)
                message = f"Two writes of `{key}` conflict, and the merge failed ({problem})."
                raise Stop("rejected", "conflict", f"{message} Choose between them.") from None
        return merged

    def _basis(
        self, step: Step, key: str, rests_on: dict[str, int], same: bool, merged: bool
    ) -> Basis:
        given = self.patch.get(key)
        tentative = tuple(each for each in self.tentative if each in rests_on)
        basis = Basis(dict(rests_on), tentative, self.inference, same)
        if isinstance(given, BaseOutcome):
            basis.inference = is_inference(given)
            # The same words after a write, such as "done", stand for something new.
            basis.same &= all(effect.reused for effect in given.effects)
        if merged:
            other = self.shared.versions.revision(key)
            basis.rests_on |= other.basis.rests_on
            basis.inference |= other.basis.inference
            if self.shared.evidence(other.version):
                step.tally.rest_on(self.shared.carrier(other.version))
        return basis


def _alike(shape: str, other: str) -> bool:
    """Whether equal JSON stands for equal values, which a serializer may have rounded."""
    return shape in (other, "") or '["instead",' not in shape + other


def _value_of(key: str, given: Any) -> Any:
    if not isinstance(given, BaseOutcome):
        return given
    if isinstance(given, Completed):
        return given.value
    raise UsageError(f"`{key}` was given an outcome that is {given.status}, and has no value")
