"""The small things that a flow may do and still resume: ask, sleep, read the clock."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, ClassVar, TypeVar, overload

import msgspec

from handoffs.core.conforming import conformer_for
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.facts import Evidence
from handoffs.core.inbox import InboxItem, action_of, denial
from handoffs.core.outcomes import BaseOutcome, Completed, NotCompleted, Reason, result_of
from handoffs.core.payloads import Payload, decode, encode, explain
from handoffs.core.unpacking import Reader
from handoffs.ledger.records import StepKind
from handoffs.runtime import alarms
from handoffs.runtime.branches import Branch, single_call
from handoffs.runtime.calls import current_branch, settle
from handoffs.runtime.clock import Duration, seconds
from handoffs.runtime.results import Output
from handoffs.runtime.spawning import CARRIED, calling_branch
from handoffs.runtime.steps import Step
from handoffs.runtime.tally import Lack
from handoffs.runtime.targets import Call, Target

T = TypeVar("T")


class Note(Target[Any]):
    """A step of the runtime's own, whose work is a function of the step."""

    kind: ClassVar[StepKind] = "note"

    def __init__(self, name: str, work: Callable[[Step], Awaitable[Any]], **settings: Any) -> None:
        super().__init__(name, **settings)
        self._work = work

    async def perform(self, step: Step) -> Any:
        return await self._work(step)

    async def recorded(self, caller: Branch, /, **inputs: Any) -> Any:
        """Its result: the recorded one, if the same inputs have had one in this place."""
        call = Call(self.name, inputs, caller.step.run.secrets)
        outcome = await settle(Step.under(caller, self, call))
        if isinstance(outcome, Completed):
            return outcome.value
        raise NotCompleted(outcome)


class _Sleep(Note):
    kind = "sleep"


class _Question(Note):
    kind = "question"


@single_call
async def now() -> datetime:
    """The time, in UTC. A resumed run gets the time that it got before."""

    async def read(step: Step) -> datetime:
        return step.run.clock.datetime()

    moment: datetime = await Note("now", read).recorded(current_branch("hf.now"))
    return moment


@single_call
async def sleep(duration: Duration) -> None:
    """Wait. A resumed run waits only for what is left."""
    delay_s = seconds(duration, "The time to sleep")

    async def wait(step: Step) -> None:
        step.announce()
        step.rest()
        await alarms.sleep(step, step.started + delay_s)

    await _Sleep("sleep", wait).recorded(current_branch("hf.sleep"), seconds=delay_s)


@overload
async def ask(question: str, *, about: Any = None) -> str: ...
@overload
async def ask(question: str, answer: type[T], about: Any = None) -> T: ...
@overload
async def ask(question: str, answer: Any, about: Any = None) -> Any: ...
@single_call
async def ask(question: str, answer: Any = str, about: Any = None) -> Any:
    """Ask a person, and wait for an answer of the type `answer`. `about` is shown beside it."""
    from pydantic import PydanticUserError, TypeAdapter

    caller = current_branch("hf.ask")
    try:
        adapter = TypeAdapter(answer)
        schema = adapter.json_schema()
    except PydanticUserError:
        raise UsageError(f"A person cannot type a {answer!r}. Ask for plain data.") from None
    if b'"writeOnly":true' in encode(schema):
        raise UsageError("Answers are recorded, and secrets never are. Pass secrets in `deps=`.")
    return await ask_person(caller, str(question), about, schema, adapter.validate_json, answer)


async def ask_person(
    caller: Branch,
    question: str,
    about: Any,
    schema: dict[str, Any],
    parse: Callable[[bytes], Any] = decode,
    annotation: Any = Any,
) -> Any:
    """An answer that fits a JSON schema. If `parse` raises `ValueError`, it is asked for again."""
    evidence = Evidence()
    if isinstance(about, BaseOutcome):
        evidence, result = about.evidence, result_of(about)  # type: ignore[arg-type]
        about = {"status": about.status, "reason": about.reason.message, "value": result}

    async def wait(step: Step) -> Any:
        text, shown = step.call.plain["question"], step.call.plain["about"]
        facts = Evidence([evidence, step.handed]).latest()
        rounds = itertools.count()
        while True:
            round = next(rounds)
            item = await step.run.inbox.request(
                step, "question", text, str(round), about=shown, schema=schema, evidence=facts
            )
            try:
                return _answer_in(item, parse, annotation)
            except ValueError as error:  # a rule that the schema could not express
                problem = step.run.secrets.scrub(explain(error))
                text = f"{step.call.plain['question']} (The last answer failed: {problem}.)"

    target = _Question("ask", wait)
    target.output = Output(annotation, trusted=True)
    return await target.recorded(caller, question=question, about=about)


def _answer_in(item: InboxItem, parse: Callable[[bytes], Any], annotation: Any) -> Any:
    """An answer is validated once: not again if code gave it as a finished object."""
    json = encode(item.answer)
    if item.answer_shape is not None and (conformer := conformer_for(annotation)):
        with contextlib.suppress(Unrecordable, ValueError):  # its JSON may fit all the same
            given = Reader(annotation).read(Payload(msgspec.Raw(json), item.answer_shape))
            return conformer.convert(given)
    return parse(json)


async def ask_approval(caller: Branch, name: str, arguments: dict[str, Any]) -> str | None:
    """Ask whether a call that is no effect may be made. If it is denied, returns why.

    A denial makes the calling step `rejected`, as that of an effect does.
    """

    async def wait(step: Step) -> str | None:
        inbox, shown = step.run.inbox, step.call.plain["arguments"]
        action = action_of(name, shown)
        details = {"action": name, "arguments": shown, "evidence": caller.step.evidence().latest()}
        item = await inbox.request(step, "approval", f"Allow {action}?", **details)
        if item.state == "denied":
            return denial(item, action)
        record, put = inbox.change(item.id, "used")
        step.run.history.apply(record)
        step.run.append(record, put=put)
        return None

    question = _Question("approval", wait)
    refusal: str | None = await question.recorded(caller, action=name, arguments=arguments)
    if refusal:
        caller.step.tally.outstanding[refusal] = Lack(name, Reason("denied", refusal), "rejected")
    return refusal


@dataclasses.dataclass(frozen=True)
class Current:
    """Where the calling code is. `fence` grows each time that the run changes owner."""

    run: str
    step: str
    attempt: int
    fence: int
    deps: Any
    effect_id: str | None = None  # inside an effect or its read-back; the same on every send


IN_EFFECT: contextvars.ContextVar[Current | None] = contextvars.ContextVar("effect", default=None)
CARRIED.append(IN_EFFECT)


def current() -> Current:
    """The run and the step that the calling code is in."""
    if in_effect := IN_EFFECT.get():
        return in_effect
    step = (calling_branch() or current_branch("hf.current")).step
    run = step.run
    return Current(run.id, f"{run.id}/{step.id}", step.attempt, run.fence, run.deps)
