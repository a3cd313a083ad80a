"""Carrying out the tool calls of a model's replies."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_ai.messages import ToolCallPart

from handoffs.agents.answers import ANSWER_TOOL
from handoffs.agents.conversation import json_of
from handoffs.core.errors import Unrecordable, WrongArguments
from handoffs.core.outcomes import cause
from handoffs.llm.handles import OPEN, Handles
from handoffs.llm.loop_detection import LoopDetector
from handoffs.llm.prompts import cut, tell_outcome, tell_wrong_arguments
from handoffs.llm.tools import TargetTool, Tool
from handoffs.runtime.calls import settle
from handoffs.runtime.durable import ask
from handoffs.runtime.results import Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.workers import report

MAX_CALLS_AT_ONCE = 64


class Toolbox:
    """The tools of one agent's step."""

    def __init__(
        self,
        step: Step,
        tools: Mapping[str, Tool],
        result_chars: int,
        handles: Handles,
        loops: LoopDetector,
    ) -> None:
        self._handles, self._loops = handles, loops
        self._step, self._tools, self._result_chars = step, tools, result_chars
        self.has_failed_read = False  # among the last reply's calls
        self._unseen: dict[str, int] = {}  # the tools whose last result was cut, and its length

    async def carry_out(self, calls: Sequence[ToolCallPart]) -> list[str]:
        """What the model is to be told of each call."""
        # All begin here, in the reply's order, so that each is the same step on every resume.
        begun = [self._begin(call) for call in calls[:MAX_CALLS_AT_ONCE]]
        waits = [settle(each) for each in begun if isinstance(each, Step)]
        outcomes = iter([await waits[0]] if len(waits) == 1 else await asyncio.gather(*waits))
        told, unseen, brought = [], {}, []
        self.has_failed_read = False
        for call, each in zip(calls, begun, strict=False):
            if isinstance(each, Step):
                outcome = next(outcomes)
                self.has_failed_read |= (each.target.kind, outcome.status) == ("source", "failed")
                text = tell_outcome(outcome, self._step.run.secrets)
                brought.append((each.call.digest, text, bool(outcome.effects)))
                if handle := await self._handles.instead_of(outcome, each.target):
                    text = tell_outcome(outcome, self._step.run.secrets, handle)
                if len(text) > self._result_chars and not handle:
                    unseen[each.target.name] = len(text)
                    text = cut(text, self._result_chars)
                elif outcome.status == "completed":
                    self._unseen.pop(each.target.name, None)
                told.append(self._handles.notice(text))
            else:
                told.append(each if isinstance(each, str) else await _report(**each))
                brought.append((f"{call.tool_name} {json_of(call)}", told[-1], False))
        self._unseen |= unseen
        if warning := self._loops.after(brought):
            told[-1] += f"\n\n{warning}"
        too_many = f"Not run: the limit is {MAX_CALLS_AT_ONCE} calls at once. Call it again."
        return told + [too_many] * (len(calls) - len(begun))

    def _begin(self, call: ToolCallPart) -> Step | dict[str, Any] | str:
        """A tool's step, the arguments of a report, or why there is neither."""
        tool, run = self._tools.get(call.tool_name), self._step.run
        if call.tool_name == ANSWER_TOOL:
            return (
                f"Too early. Read the results of your other calls, then call {ANSWER_TOOL} alone."
            )
        if tool is None:
            return f"Not run: there is no such tool. You have: {', '.join(self._tools) or 'none'}."
        try:
            json, facts = json_of(call), list[Any]()
            if isinstance(tool, TargetTool) and self._handles.held:
                json, facts = self._handles.filled_in(json, tool.types, tool.target.is_model)
            arguments = tool.arguments(json)
            if tool is OPEN:
                return self._handles.notice(self._handles.open(**arguments))
            if not isinstance(tool, TargetTool):
                return arguments
            if facts:
                arguments |= self._handles.contents(json_of(call), tool.types)
            bound = tool.target.bind(*tool.split(arguments), run.secrets, run.deps)
        except (ValidationError, Unrecordable, WrongArguments) as error:
            return tell_wrong_arguments(error, run.secrets)
        bound.outcomes += facts
        return Step.under(self._step.branch, tool.target, bound)

    def add_unseen(self, verdict: Verdict) -> None:
        """An answer is not whole while the model has seen only part of what it rests on."""
        for name, length in self._unseen.items():
            message = (
                f"{self._step.target.name} saw {self._result_chars} of the {length} characters "
                f"that {name} returned. Have it return less, or raise `max_result_chars=`."
            )
            verdict.causes.append(cause("partial", "result_cut", message))
            verdict.missing += (f"the rest of the result of {name}",)


async def _report(kind: str, detail: str) -> str:
    if kind == "needs_person":
        return f"The person answered: {await ask(detail)}"
    report(missing=detail) if kind == "incomplete" else report(unsure=detail)
    return "Noted. Now give your final reply, with what you have."
