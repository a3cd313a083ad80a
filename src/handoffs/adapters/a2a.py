"""A remote A2A agent as a worker. Each message is an effect, and the rest is reading its task."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, Unpack, overload

from handoffs.adapters.outside import Options, OutsideEffect, OutsideWorker, Settings
from handoffs.core.effects import UNWRITTEN
from handoffs.core.errors import how_to_install
from handoffs.core.logs import logger
from handoffs.core.outcomes import NotCompleted, Status, Stop, cause
from handoffs.ledger.records import Late
from handoffs.runtime.calls import settle
from handoffs.runtime.clock import Duration
from handoffs.runtime.durable import Note, ask, current
from handoffs.runtime.effects import book
from handoffs.runtime.results import Verdict
from handoffs.runtime.runs import Run
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call

try:
    from handoffs.adapters.a2a_wire import RemoteError, Seen, Server
except ModuleNotFoundError as error:
    raise ImportError(f"A2A agents need a2a-sdk. {how_to_install('a2a')}") from error

T = TypeVar("T")

DEFAULT_SETTLE_S = 30.0
_FIRST_POLL_S = 0.02
_LONGEST_POLL_S = 2.0
_SAID_CHARS = 1000
_ENDINGS: dict[str, tuple[Status, str]] = {
    "failed": ("failed", "failed"),
    "rejected": ("rejected", "was turned down"),
    "canceled": ("canceled", "was canceled"),
    "unspecified": ("unknown", "is in no known state"),
}

log = logger()


class _Options(Options, total=False):
    headers: Settings
    origins: Iterable[str]
    settle: Duration


class A2AAgent(OutsideWorker[T]):
    """The agent whose card is under `url`. Hand it work as you would an `hf.Agent`.

    `headers` carry its credentials. `origins` are other hosts that its card may point to. `settle`
    is how long a lost message is looked for, and how long its server may be out of reach.
    """

    @overload
    def __init__(self: A2AAgent[str], name: str, url: str, **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(
        self, name: str, url: str, *, output: type[T], **options: Unpack[_Options]
    ) -> None: ...
    @overload
    def __init__(
        self: A2AAgent[Any], name: str, url: str, *, output: Any, **options: Unpack[_Options]
    ) -> None: ...
    def __init__(
        self,
        name: str,
        url: str,
        *,
        output: Any = str,
        headers: Settings | None = None,
        origins: Iterable[str] = (),
        settle: Duration = DEFAULT_SETTLE_S,
        approval: bool | Callable[..., Any] = False,
        key: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, output, **options)
        self._server = server = Server(url, headers or {}, origins)
        self._opening = _Message(name, server, key=key, approval=approval, settle=settle)
        self._answering = _Answer(f"{name}.answer", server, settle=settle)

    async def perform(self, step: Step) -> Verdict:
        step.notes += (f"{self.name} is a remote agent: we cannot see what it read or changed.",)
        opening = Step.under(step.branch, self._opening, self.call_for(step))
        try:
            reply = self.reply_in(await settle(opening))
            seen = await self._follow(step, reply, opening) if isinstance(reply, str) else reply
        except asyncio.CancelledError:
            if step.outcome is not None:  # or else it only parks or shuts down, and will go on
                self._call_off(opening)
            raise
        if seen["state"] != "completed":
            status, words = _ENDINGS[seen["state"]]
            said = f" ({said[:_SAID_CHARS]})" if (said := seen["said"]) else ""
            message = f"The task of {self.name} {words}{said}. It will not be sent again."
            raise Stop(status, f"remote_{seen['state']}", message)
        for file in seen["files"]:
            message = f"{self.name} also sent {file} as bytes. Have it send text, data or a URL."
            step.causes += (cause("partial", "incomplete", message),)
            step.missing += (file,)
        return await self.judge(step, (not self.answers_in_text and seen["data"]) or seen["text"])

    def _call_off(self, opening: Step) -> None:
        if opening.effect:
            self._opening.call_off(opening.run, opening.effect.id)
        elif opening.log and opening.log.effect:
            self._opening.call_off(opening.run, opening.log.effect.id)

    async def _follow(self, step: Step, task: str, opening: Step) -> Seen:
        """The task once it has ended, with a person's answer to each question on the way."""
        step.notes += (f"Its A2A task is {task}.",)
        seen = await self._watch(step, task)
        while seen["state"] in ("input_required", "auth_required"):
            try:
                answer = await self._ask(seen)
            except (NotCompleted, Stop):
                self._call_off(opening)
                raise
            asked, seen = seen, await self._watch(step, task)
            if _is_still(seen, asked):  # it may have moved on while the person took their time
                inputs = {"task": task, "question": asked["message"], "answer": answer}
                call = Call(self._answering.name, inputs, step.run.secrets)
                sent = await settle(Step.under(step.branch, self._answering, call))
                if sent.status != "completed":
                    raise NotCompleted(sent)
                seen = await self._watch(step, task, asked)
        return seen

    async def _ask(self, seen: Seen) -> str:
        said = seen["said"] or "(It did not say what.)"
        if seen["state"] == "input_required":
            return await ask(f"{self.name} needs to know: {said}")
        # Yes or no, because answers are recorded and someone would paste a credential.
        if await ask(f"{self.name} needs authorization: {said} Have you given it?", bool):
            return "Authorization has been given. Go on."
        raise Stop("rejected", "denied", f"{self.name} was not authorized. Do without it.")

    async def _watch(self, step: Step, task: str, answered: Seen | None = None) -> Seen:
        """Recorded, so that a resume meets the same questions in the same order."""
        work = functools.partial(self._poll, task, answered)
        seen: Seen = await Note("task", work).recorded(step.branch, task=task)
        return seen

    async def _poll(self, task: str, answered: Seen | None, step: Step) -> Seen:
        clock, pause_s = step.run.clock, _FIRST_POLL_S
        heard = clock.now()
        while True:
            try:
                async with self._server.session(step.run) as session:
                    while True:
                        seen, heard = await session.read(task), clock.now()
                        if seen["state"] in ("submitted", "working"):
                            answered = None
                        elif not (answered and _is_still(seen, answered)):
                            return seen
                        await clock.sleep(pause_s := min(pause_s * 1.5, _LONGEST_POLL_S))
            except RemoteError as error:
                left_s = heard + self._opening.settle - clock.now()
                if left_s <= 0:
                    message = (
                        f"The task {task} of {self.name} cannot be read ({error}). It may still be "
                        "at work: resume the run, or hand it off again, to go on following it."
                    )
                    raise Stop("unknown", "unavailable", message) from None
                pause_s = min(pause_s * 2, _LONGEST_POLL_S)
                await clock.sleep(min(max(pause_s, error.retry_after or 0), left_s))


def _is_still(seen: Seen, asked: Seen) -> bool:
    """A server that takes an answer may drop the question some time before it changes state."""
    same_status = (seen["state"], seen["at"]) == (asked["state"], asked["at"])
    return same_status and seen["message"] in ("", asked["message"])


class _Message(OutsideEffect):
    """The message that opens a task. Its message id is the effect's id."""

    reads_back = True
    read_back_in = ("unknown",)  # a reply has the task's id, and following that is the proof

    def __init__(self, name: str, server: Server, **settings: Any) -> None:
        super().__init__(name, **settings)
        self._server = server

    def _content(self, call: Call) -> tuple[dict[str, Any], str]:
        """What is said, and to which task."""
        return call.plain, ""

    async def write(self, step: Step) -> str | Seen:
        assert step.effect
        async with self._server.session(step.run, read_s=None) as session:
            return await session.send(step.effect.id, *self._content(step.call))

    async def look(self, run: Run, call: Call) -> str:
        return await self._find(run, str(current().effect_id), self._content(call)[1])

    async def _find(self, run: Run, id: str, task: str = "") -> str:
        async with self._server.session(run) as session:
            found = await session.find(id, task)
        if found is None:  # never "not applied": a server may keep no history, or make no task
            raise LookupError(f"no task shows the message {id}")
        return found

    def call_off(self, run: Run, id: str) -> None:
        run.host.see_through(self._cancel(run, id))

    async def _cancel(self, run: Run, id: str) -> None:
        if sendings := run.host.sending.get(id):
            await asyncio.wait([each.task for each in sendings])
        delivery = await book.load(run.ledger, id)
        # A task that another run opened under the same key is not ours to cancel.
        if not delivery or delivery.effect.state in UNWRITTEN or delivery.effect.run != run.id:
            return
        problem = "it did not answer before we closed"
        try:
            task = delivery.result.plain() if delivery.result else await self._find(run, id)
            if isinstance(task, str):
                async with self._server.session(run) as session:
                    await session.cancel(task)
            problem = ""
        except (RemoteError, LookupError) as error:
            problem = str(error)
        finally:
            if problem:
                problem = f"The task of {self.name} could not be canceled: {problem}"
                log.warning("Run %r: %r", run.id, problem)
                run.record_late(Late(delivery.effect.step, run.clock.now(), error=problem))


class _Answer(_Message):
    """A person's answer to a task's question."""

    def _content(self, call: Call) -> tuple[dict[str, Any], str]:
        return {"prompt": call.plain["answer"]}, call.plain["task"]

    def call_off(self, run: Run, id: str) -> None:
        """The message that opened the task sees to that."""
