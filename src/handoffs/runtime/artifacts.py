"""Artifacts: values that a run stores once, and that travel between its steps as handles."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import msgspec

from handoffs.core.artifacts import PREVIEW_CHARS, as_text, handle_of, handles_in
from handoffs.core.conforming import conformer_for
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.outcomes import BaseOutcome, Completed, NotCompleted, Outcome
from handoffs.core.packing import Packed
from handoffs.core.payloads import Payload, adapter_for, digest, encode, explain
from handoffs.core.unpacking import Reader
from handoffs.ledger.history import History
from handoffs.ledger.records import Stored
from handoffs.runtime.branches import BRANCH, Branch, single_call
from handoffs.runtime.calls import current_branch, settle
from handoffs.runtime.durable import Note
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclasses.dataclass(frozen=True)
class Artifact(Generic[T_co]):
    """The handle of a stored value. `size` counts the characters of its text or its JSON."""

    id: str
    run: str
    name: str
    version: int
    size: int
    preview: str
    schema: dict[str, Any] = dataclasses.field(hash=False, repr=False)

    def __str__(self) -> str:
        return self.id

    def open(self) -> T_co:
        """A copy of its content. The facts behind that come along, as old as they are."""
        branch = BRANCH.get()
        if branch is None or branch.step.run.id != self.run:
            raise UsageError(
                f"{self.name} is an artifact of run {self.run!r}. Outside that run, "
                "use `await runtime.open(handle)`."
            )
        step = branch.step
        if not holds(step, self.id):
            raise UsageError(
                f"{step.target.name} was not handed the artifact {self.name}. Pass it as an input."
            )
        if not branch.aside:
            rest_on(step, self.id)
        content: T_co = content_of(step.run.history, self.id)
        return content

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        """A model names a handle by its id alone."""
        if handler.mode == "validation":
            return {"type": "string", "description": "A handle: artifact:..."}
        return handler(schema)


@overload
async def artifact(name: str, value: Completed[T], /, schema: Any = None) -> Artifact[T]: ...
@overload
async def artifact(name: str, value: T, /, schema: Any = None) -> Artifact[T]: ...
@single_call
async def artifact(name: str, value: Any, /, schema: Any = None) -> Artifact[Any]:
    """Store a value as the next version of `name`. A `Completed` brings its facts along.

    `schema` is a type that the value must fit. Without it, the value's own class is its schema.
    """
    caller, origin = current_branch("hf.artifact"), None
    if not isinstance(name, str) or not name or not name.isprintable():
        raise UsageError(f"{name!r:.60} cannot name an artifact. Give one line of text.")
    if isinstance(value, Completed):
        origin, value = value, value.value
    elif isinstance(value, BaseOutcome):
        raise NotCompleted(value)  # type: ignore[arg-type]
    try:
        conform = None if schema is None else conformer_for(schema)
        value = conform(value) if conform else value
    except ValueError as error:
        raise UsageError(f"{name} does not fit its schema ({explain(error)}).") from None
    try:
        packed = Packed(value, caller.step.run.secrets)
        withheld = packed.payload.withheld
    except Unrecordable as error:
        raise Unrecordable(f"The artifact {name} cannot be recorded: {error}") from None
    if withheld:
        raise Unrecordable(f"The artifact {name} holds a secret. Pass secrets in `deps=`.")
    return await store(caller, name, packed, schema or type(value), origin)


async def store(
    caller: Branch, name: str, packed: Packed, annotation: Any, origin: Outcome[Any] | None = None
) -> Artifact[Any]:
    """Record an artifact. `origin` is the outcome whose result it is, and whose facts it has."""
    run, payload = caller.step.run, packed.payload

    async def record(step: Step) -> None:
        run.artifact_evidence[step.id] = step.evidence()
        if handle_of(step.id) not in run.history.artifacts:
            stored = Stored(
                step.id,
                name,
                await run.next_version(name),
                Payload(payload.json, payload.shape, withheld=payload.withheld),
                _schema_of(annotation),
                tuple(each.id for each in caller.step.lineage()),
                "" if origin is None else origin.id,
            )
            run.history.apply(stored)
            run.append(stored)

    inputs = {"name": name, "hash": digest(bytes(payload.json), 32)}
    call = Call("artifact", inputs, run.secrets)
    call.outcomes = [*packed.outcomes, *([] if origin is None else [origin])]
    step = Step.under(caller, Note("artifact", record), call)
    if not isinstance(outcome := await settle(step), Completed):
        raise NotCompleted(outcome)
    return find(run.history, handle_of(step.id))


def _schema_of(annotation: Any) -> dict[str, Any]:
    from pydantic import PydanticUserError

    try:
        if isinstance(annotation, msgspec.StructMeta):
            return msgspec.json.schema(annotation)
        return adapter_for(annotation).json_schema(mode="serialization")
    except (PydanticUserError, TypeError):  # it is JSON, though its class cannot say which
        return {}


def find(history: History, handle: str) -> Artifact[Any]:
    stored = history.artifacts[handle]
    text = as_text(stored.value.plain())
    shown = text[:PREVIEW_CHARS]
    return Artifact(
        handle, history.run, stored.name, stored.version, len(text), shown, stored.schema
    )


def content_of(history: History, handle: str) -> Any:
    if handle not in history.artifacts:
        raise UsageError(f"Run {history.run!r} has no {handle}. Check which ledger is open.")
    try:
        return Reader().read(history.artifacts[handle].value, history.evidence_of)
    except Unrecordable as error:
        raise Unrecordable(f"{handle} cannot be read back: {error}") from None


def holds(step: Step, handle: str) -> bool:
    """Whether it was made at or below this step, or came down to it from one that holds it."""
    stored = step.run.history.artifacts.get(handle)
    if stored is None:
        return False
    for each in step.lineage():
        if each.id in stored.makers or _has_read(each, handle):
            return True
        given = each.call.payload and handle.encode() in bytes(each.call.payload.json)
        if not given and each.target.kind != "flow":
            break
    return False


def held_in(step: Step, text: str) -> list[str]:
    """The handles in a text that this step may open."""
    found = handles_in(text) if step.run.history.artifacts else []
    return [handle for handle in found if holds(step, handle)]


def _has_read(step: Step, handle: str) -> bool:
    """Whether it is in a key of a shared state that this step has read."""
    run = step.run
    for shared in map(run.states.get, list(run.history.states)):
        for key, version in shared.reads_of(step.id).items():
            with shared.lock:
                if handle.encode() in encode(shared.versions.plain(version).get(key)):
                    return True
    return False


def carrier(run: Run, handle: str) -> Completed[None]:
    """An outcome by which the facts behind an artifact can be handed on."""
    step = run.history.artifacts[handle].step
    id = f"{run.id}/{step}"
    return Completed(
        None, id=id, evidence=run.artifact_evidence.get(step) or run.history.evidence_of(id)
    )


def rest_on(step: Step, handle: str) -> None:
    """The step has seen an artifact. That is no work of its own, and no new reading."""
    facts = carrier(step.run, handle)
    if facts.evidence and step.run.history.artifacts[handle].step not in step.tally.rests_on:
        step.tally.rest_on(facts)
