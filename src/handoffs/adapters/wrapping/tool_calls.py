"""The tool calls of a wrapped agent, each carried out as a step."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from handoffs.adapters.wrapping import signals
from handoffs.adapters.wrapping.signals import Signal
from handoffs.adapters.wrapping.tools import Delegation, Invocation, StandIn, Tool
from handoffs.core.errors import UsageError, WrongArguments
from handoffs.core.inbox import action_of
from handoffs.core.outcomes import Completed, Outcome, Reason
from handoffs.core.packing import Packed
from handoffs.llm.errors import ModelFailure
from handoffs.llm.handles import MAX_RESULT_CHARS, OPEN, Handles
from handoffs.llm.prompts import tell_outcome, tell_wrong_arguments
from handoffs.runtime.branches import BRANCH, Branch
from handoffs.runtime.calls import settle
from handoffs.runtime.durable import ask_approval
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.sources import Source
from handoffs.runtime.step_ids import next_id
from handoffs.runtime.steps import Step
from handoffs.runtime.tally import Lack
from handoffs.runtime.targets import Call, Target

if TYPE_CHECKING:
    from handoffs.adapters.wrapping.guard import Guard


class Told(NamedTuple):
    """What the model must be told in place of a tool's own result."""

    text: str
    outcome: Outcome[Any] | Exception
    signal: Signal | None = None


class ToolCalls:
    def __init__(self, guard: Guard) -> None:
        self._guard, self._worker, self._step = guard, guard.worker, guard.step
        self.handles = Handles(guard.step, guard.worker.handle_over, MAX_RESULT_CHARS)
        self.can_open = False  # the agent's model is offered the tool that opens handles
        self.asked_for: set[str] = set()  # the tools that some model has called
        self._handed: dict[str | None, list[Any]] = {}  # the facts behind each call's handles
        self._by_handle: dict[str | None, str] = {}  # the arguments of each call that has handles
        self._failures: set[str] = set()  # our words for failed calls of tools that end an agent

    def open(self, json: str) -> str:
        """The result of a call of `OPEN`."""
        try:
            return self.handles.notice(self.handles.open(**OPEN.arguments(json)))
        except ValidationError as error:
            return tell_wrong_arguments(error, self._step.run.secrets)

    def filled_in(
        self, json: str, schema: Mapping[str, Any], tool: Tool, call_id: str | None
    ) -> str:
        """A model's arguments, before its framework validates them, with handles made good."""
        if not self.handles.held or tool.name == OPEN.name:
            return json
        target = self._worker.toolbox.target_for(tool)
        types = getattr(getattr(target, "signature", None), "types", None) or {
            name: str if isinstance(form, dict) and form.get("type") == "string" else Any
            for name, form in schema.get("properties", {}).items()
        }
        # A nested agent cannot open handles, so it gets their content.
        filled, self._handed[call_id] = self.handles.filled_in(json, types, for_model=False)
        if self._handed[call_id]:
            self._by_handle[call_id] = json
        return filled

    def wrong_arguments(self, tool: Tool, error: Exception) -> Told:
        text = tell_wrong_arguments(error, self._step.run.secrets)
        if tool.is_final:
            self._failures.add(text)
        return Told(text, error)

    def problem_behind(self, answer: Any) -> str:
        """A framework that ends on a tool's result takes our words for one."""
        is_ours = isinstance(answer, str) and answer in self._failures
        return f"its last call gave no result: {answer}" if is_ours else ""

    async def call(self, tool: Tool, invocation: Invocation) -> Any:
        """The tool's result, or a `Told`."""
        branch = BRANCH.get()
        try:
            target = self._worker.toolbox.target_for(tool)
            if branch is None:
                _check_inside_an_effect(target, invocation)
            else:
                target = self._as_recorded(branch, target, invocation)
                call = self._bind(target, invocation)
        except WrongArguments as error:
            return self.wrong_arguments(tool, error)
        except UsageError as error:
            self._guard.stop(error)
        if branch is None:
            return await invocation.run()
        branch.step.parks_at_once = True
        if invocation.needs_approval and target.kind == "effect":
            target = target.changed(approval=True)
        elif invocation.needs_approval and (
            no := await ask_approval(branch, tool.name, call.plain)
        ):
            return Told(f"Status: rejected. {no} Say that it was denied.", PermissionError(no))
        step = Step.under(branch, _as_framework_has_it(target, tool), call)
        try:
            outcome = await settle(step)
        except asyncio.CancelledError:
            _note_unheard(step)
            raise
        return await self._result(branch, tool, invocation, target, call, outcome)

    def allow_again(self, tool: Tool, call_id: str | None) -> None:
        """This tool only steers its graph, so a second call is no repeated write."""
        if writes := self._guard.models.writes_beside(call_id):
            writes[:] = [it for it in writes if it.target.name != tool.name or not it.closed]

    def _as_recorded(self, branch: Branch, target: Target[Any], made: Invocation) -> Target[Any]:
        """A call that the ledger has as a nested agent's goes on as one, whatever it is now."""
        if branch.step.unreached and isinstance(target, StandIn) and target.kind == "effect":
            nested = Delegation(target.name)
            call = Call(target.name, made.arguments, self._step.run.secrets)
            if next_id(branch, nested, call) in branch.step.unreached:
                return nested
        return target

    def _bind(self, target: Target[Any], invocation: Invocation) -> Call:
        run = self._step.run
        if isinstance(target, Delegation):
            invocation = invocation._replace(run=functools.partial(self._delegate, invocation))
        if isinstance(target, StandIn):
            call = target.bind((invocation.run,), invocation.arguments, run.secrets, run.deps)
        else:
            call = target.bind(invocation.args, invocation.kwargs, run.secrets, run.deps)
        json = self._by_handle.pop(invocation.call_id, None)
        if json and isinstance(target, FunctionTarget):
            named = {**call.named, **self.handles.contents(json, target.signature.types)}
            call = target.changed(self_=()).rebind(named, run.secrets, run.deps)
        call.outcomes += self._handed.pop(invocation.call_id, [])
        given = {**call.scope, **invocation.injected}
        call.scope = {name: it for name, it in given.items() if not _is_id(it, invocation.call_id)}
        call.model_writes = self._guard.models.writes_beside(invocation.call_id)
        return call

    async def _result(
        self,
        branch: Branch,
        tool: Tool,
        invocation: Invocation,
        target: Target[Any],
        call: Call,
        outcome: Outcome[Any],
    ) -> Any:
        secrets = self._step.run.secrets
        text, signal = tell_outcome(outcome, secrets), signals.signal_in(outcome)
        if outcome.status not in ("completed", "partial") and tool.is_final:
            self._failures.add(text)
        if signal is None or signal.kind in ("retry", "refusal", "error"):
            self._guard.models.note_result(
                invocation.call_id, call.digest, text, bool(outcome.effects)
            )
        else:  # it has only paused, and what follows decides
            branch.step.tally.outstanding.pop(target.name, None)
        if signal:
            return Told(text, outcome, signal)
        if self.can_open and invocation.call_id and branch.step is self._step and not tool.is_final:
            if handle := await self.handles.instead_of(outcome, target):
                return Told(tell_outcome(outcome, secrets, handle), outcome)
            if (noticed := self.handles.notice(text)) != text:
                return Told(noticed, outcome)
        if isinstance(outcome, Completed) and not any(each.reused for each in outcome.effects):
            packed = Packed(outcome.value, secrets)
            if not packed.payload.withheld and not packed.outcomes:
                return outcome.value
        return Told(text, outcome)

    async def _delegate(self, invocation: Invocation) -> Any:
        branch = BRANCH.get()
        assert branch
        branch.step.parks_at_once = True
        result = await self._guard.watch(branch.step, invocation.run)
        if isinstance(result, str) and not result.strip():
            raise ModelFailure("empty_reply", f"of {branch.step.target.name}")
        return result


def _is_id(value: Any, call_id: str | None) -> bool:
    return isinstance(value, str) and value == call_id


def _as_framework_has_it(target: Target[Any], tool: Tool) -> Target[Any]:
    changes: dict[str, Any] = {}
    if tool.timeout_s is not None:
        changes["timeout"] = min(tool.timeout_s, target.timeout or tool.timeout_s)
    if tool.signal:
        changes["on_error"] = signals.handler(tool.signal)
        if isinstance(target, Source):
            changes["answers"] = (*target.answers, signals.Answered)
    return target.changed(**changes) if changes else target


def _note_unheard(step: Step) -> None:
    """Its framework gave up on this call. A write goes on, and the model never learns of it."""
    if step.parent and step.outcome is not None and any(it.sends for it in step.outcome.effects):
        action = action_of(step.target.name, step.call.plain)
        message = f"{step.parent.target.name} stopped waiting for {action}, so its answer "
        reason = Reason("result_unheard", f"{message}may not allow for it. See `outcome.effects`.")
        step.parent.tally.outstanding[step.call.identity] = Lack(action, reason)


def _check_inside_an_effect(target: Target[Any], invocation: Invocation) -> None:
    """The outer effect is made once, and with it all that its agent does."""
    if invocation.needs_approval:
        raise cannot_ask(target.name)
    if target.kind == "effect" and not isinstance(target, StandIn):
        raise UsageError(f"{target.name} was not sent: {_IN_AN_EFFECT}")


_IN_AN_EFFECT = (
    "its agent runs inside a tool that counts as one read or write. Name that tool in "
    "`delegates=`, and move its own writes to an @hf.effect"
)


def cannot_ask(what: str) -> UsageError:
    return UsageError(f"{what} needs a person, but {_IN_AN_EFFECT}")
