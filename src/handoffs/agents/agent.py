"""`hf.Agent`: a worker whose calls and answer a model chooses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from pydantic import ValidationError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from handoffs.agents import models
from handoffs.agents.answers import ANSWER_TOOL, AnswerForm, is_prose
from handoffs.agents.circles import Circles
from handoffs.agents.conversation import Conversation
from handoffs.agents.handles import HANDLE_OVER, OPEN, Handles
from handoffs.agents.requests import Asking
from handoffs.agents.toolbox import Toolbox
from handoffs.agents.tools import REPORT, TargetTool, Tool, json_of
from handoffs.core.budgets import Budget
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import cause, decide
from handoffs.core.payloads import encode, explain
from handoffs.runtime import prices
from handoffs.runtime.branches import BRANCH, Branch
from handoffs.runtime.clock import Duration, count
from handoffs.runtime.durable import Note
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.prices import Price
from handoffs.runtime.prompted import Prompted
from handoffs.runtime.results import Output, Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import CheckFunction
from handoffs.runtime.telling import tell_task

T = TypeVar("T")

_REPAIR = "repair"
_RESERVED = (ANSWER_TOOL, OPEN.name)
_REPAIRABLE = ("rejected", "stale")


class _Options(TypedDict, total=False):
    instructions: str
    tools: Iterable[Any]
    checks: Iterable[CheckFunction]
    timeout: Duration | None
    retries: int
    require_tools: bool
    optional: bool
    budget: Budget | None
    gate: Gate | None
    price: Price | None
    max_turns: int
    repairs: int
    max_result_chars: int
    handle_over: int | None
    max_repeats: int | None
    cache: bool
    can_report: bool | None
    settings: ModelSettings | None
    description: str | None
    inputs: Mapping[str, Any]


class Agent(Prompted[T]):
    """A model with tools. Hand it work with `hf.handoff(agent, "prompt", name=value, ...)`.

    `model` is PROVIDER:NAME or a Pydantic AI model, and `settings` are its `ModelSettings`. An
    answer that fails a check goes back to the model up to `repairs` times. `can_report` lets the
    model say that it is unsure, incomplete or needs a person; an agent with tools can by default.
    `description` and `inputs`, a type for each name, are what another agent sees of it as a tool.
    """

    if TYPE_CHECKING:

        @overload
        def __init__(
            self: Agent[str], name: str, *, model: Model | str, **options: Unpack[_Options]
        ) -> None: ...
        @overload
        def __init__(
            self, name: str, *, model: Model | str, output: type[T], **options: Unpack[_Options]
        ) -> None: ...
        @overload
        def __init__(
            self: Agent[Any],
            name: str,
            *,
            model: Model | str,
            output: Any,
            **options: Unpack[_Options],
        ) -> None: ...

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: str = "",
        tools: Iterable[Any] = (),
        output: Any = str,
        checks: Iterable[CheckFunction] = (),
        timeout: Duration | None = None,
        retries: int = 0,
        require_tools: bool = True,
        optional: bool = False,
        budget: Budget | None = None,
        gate: Gate | None = None,
        price: Price | None = None,
        max_turns: int = 30,
        repairs: int = 2,
        max_result_chars: int = 100_000,
        handle_over: int | None = HANDLE_OVER,
        max_repeats: int | None = 4,
        cache: bool = False,
        can_report: bool | None = None,
        settings: ModelSettings | None = None,
        description: str | None = None,
        inputs: Mapping[str, Any] = {},
    ) -> None:
        super().__init__(
            name,
            tools=tools,
            require_tools=require_tools,
            checks=checks,
            timeout=timeout,
            retries=retries,
            optional=optional,
            budget=budget,
            gate=gate,
            cache=cache,
        )
        if not isinstance(instructions, str):
            raise UsageError(f"The instructions of {name} must be text. Pass the rest as inputs.")
        self.model = models.checked(model)
        self.price = prices.checked(price)
        self.settings = settings or ModelSettings()
        self.max_turns = count(max_turns, "max_turns", least=1)
        self.repairs = count(repairs, "repairs")
        self.max_result_chars = count(max_result_chars, "max_result_chars", least=1)
        self.handle_over = None if handle_over is None else count(handle_over, "handle_over")
        self.max_repeats = None if max_repeats is None else count(max_repeats, "max_repeats", 1)
        self.description = description or f"Hand a task to the agent {name}."
        self.inputs = inputs
        self._cast(instructions, output, can_report)

    def recast(
        self, name: str, instructions: str, output: Any, tools: Iterable[Any] | None = None
    ) -> Agent[Any]:
        """The same model and settings in another role. Its checks go if its output type does."""
        other: Agent[Any] = self.changed(name=name)
        other.original = other
        if tools is not None:
            other.tools = Prompted(name, tools=tools).tools
        if output != self.output.annotation:
            other.checks = ()
        other._cast(instructions, output, self._can_report)
        return other

    def _cast(self, instructions: str, output: Any, can_report: bool | None) -> None:
        self.output = Output(output, trusted=True)
        self._form = AnswerForm(output, self.name)
        self.instructions, self._can_report = instructions, can_report
        self._offered = self._offer(bool(self.tools) if can_report is None else can_report)
        self._definitions = [tool.definition for tool in self._offered.values()]
        forms = [*self._definitions, *([] if self._form.is_text else [self._form.as_tool])]
        self._schema_bytes = sum(map(_bytes_of, forms))

    def definition(self) -> list[object]:
        return [*super().definition(), self.instructions, self.model, repr(self.settings)]

    def _offer(self, can_report: bool) -> dict[str, Tool]:
        offered: dict[str, Tool] = {}
        for tool in [*map(TargetTool, self.tools.values()), *([REPORT] if can_report else [])]:
            if offered.setdefault(tool.name, tool) is not tool or tool.name in _RESERVED:
                raise UsageError(f"The tool name {tool.name} is taken. Give the tool a `name=`.")
        return offered

    async def perform(self, step: Step) -> Verdict:
        # Entering gives a model's client connections on this loop; the last to leave closes them.
        async with models.on_this_loop(self.model) as model:
            return await self._converse(step, model)

    async def _converse(self, step: Step, model: Model) -> Verdict:
        secrets = step.run.secrets
        talk = Conversation(
            step.branch,
            Asking(model, self.gate, self.price),
            secrets.withhold(self.instructions),
            self.settings,
            self._schema_bytes,
        )
        handles = Handles(step, self.handle_over, self.max_result_chars)
        circles = Circles(self.name, self.max_repeats)
        talk.say(handles.notice(tell_task(step.call, secrets)))
        toolbox = Toolbox(step, self._offered, self.max_result_chars, handles, circles)
        only_answers = not (self._offered or handles.held or self._form.is_text)
        repairs, constrained = self.repairs, only_answers
        while talk.turn < self.max_turns:
            if handles.held:
                talk.count_schemas(self._schema_bytes + _bytes_of(OPEN.definition))
            reply = await talk.reply(
                self._parameters(step, constrained, bool(handles.held), not talk.turn)
            )
            was_constrained, constrained = constrained, only_answers
            has_turns = talk.turn < self.max_turns
            answer = _answer_in(reply)
            if answer is None:
                if has_turns:  # or else nobody would hear of what the calls did
                    calls = reply.tool_calls
                    for call, told in zip(calls, await toolbox.carry_out(calls), strict=True):
                        talk.give_result(call, told)
                continue
            try:
                result = self._form.read(answer)
            except ValidationError as error:
                result = self._misfit(step, error)
                constrained = not self._form.is_text and not self._lacks_evidence(step)
                if constrained and has_turns and is_prose(error) and not was_constrained:
                    _send_back(talk, reply, f"Now give that answer by calling {ANSWER_TOOL}.")
                    continue
            judged = await self._judge(step, talk.digest, result, repairs > 0 and has_turns)
            if isinstance(judged, Verdict):
                toolbox.add_unseen(judged)
                return judged
            repairs -= 1
            circles.start_over()
            _send_back(talk, reply, judged)
        raise self.out_of_turns()

    def _parameters(
        self, step: Step, constrained: bool, can_open: bool, is_first: bool
    ) -> ModelRequestParameters:
        """A small model that sees the answer's form before any reading invents the data."""
        tools = [*self._definitions, OPEN.definition] if can_open else self._definitions
        if is_first and self.tools:  # it has tried nothing yet, so it has no problem to report
            tools = [each for each in tools if each is not REPORT.definition]
        parameters = ModelRequestParameters(function_tools=tools)
        if not self._form.is_text and not self._lacks_evidence(step):
            # Not every provider takes tools and a native schema in one request.
            parameters.output_mode = "tool" if tools else "auto"
            parameters.output_tools = [self._form.as_tool]
            parameters.output_object = self._form.as_object
            parameters.allow_text_output = not constrained
        return parameters

    def _lacks_evidence(self, step: Step) -> bool:
        return bool(self.tools) and self.require_tools and not step.tally.worked

    def _misfit(self, step: Step, error: ValidationError) -> Verdict:
        verdict = Verdict()
        self._judge_work(step, verdict)
        if not self._lacks_evidence(step):
            problem = step.run.secrets.scrub(explain(error))
            message = f"The answer of {self.name} does not fit its type ({problem}). Correct it."
            verdict.causes.append(cause("rejected", "invalid_output", message))
        return verdict

    async def _judge(self, step: Step, digest: str, result: Any, may_repair: bool) -> Verdict | str:
        """The verdict that stands, or what the model is told so that it can do better.

        Checks look at the world and the clock, so a resume must not make this decision again.
        """
        objection = ""
        if not _was_sent_back(step, digest):
            verdict: Verdict = result
            if not isinstance(result, Verdict):
                verdict = await self._check(step, digest, result)
            if not may_repair or decide(verdict.causes)[0] not in _REPAIRABLE:
                return verdict
            faults = [each for each in verdict.causes if each.status in _REPAIRABLE]
            if any(each.reason.code == "denied" for each in faults):
                return verdict  # sending it back would invite a way around the person's no
            if self._lacks_evidence(step):  # every other fault follows from this one
                faults = [each for each in faults if each.reason.code == "no_evidence"] or faults
            objection = "\n".join(
                ["Your answer was not accepted.", *(each.reason.message for each in faults[:10])]
            )

        async def keep(_: Step) -> str:
            return step.run.secrets.withhold(objection)

        told: str = await Note(_REPAIR, keep).recorded(step.branch, conversation=digest)
        return told

    async def _check(self, step: Step, digest: str, value: Any) -> Verdict:
        # In a branch of its own, so that the checks of each answer read the world anew.
        token = BRANCH.set(Branch(step, f" at {digest}"))
        try:
            return await self.review(step, value)
        finally:
            BRANCH.reset(token)


def _bytes_of(tool: ToolDefinition) -> int:
    return len(encode([tool.name, tool.description, tool.parameters_json_schema]))


def _answer_in(reply: ModelResponse) -> str | None:
    """None if it calls tools: text beside a call was written before its result."""
    calls = reply.tool_calls
    if not calls:
        return reply.text
    return json_of(calls[0]) if [call.tool_name for call in calls] == [ANSWER_TOOL] else None


def _was_sent_back(step: Step, digest: str) -> bool:
    earlier = [log.start for log in step.log.children if log.end] if step.log else []
    return any(
        start.input and start.input.plain() == {"conversation": digest}
        for start in earlier
        if (start.kind, start.name) == (Note.kind, _REPAIR)
    )


def _send_back(talk: Conversation, reply: ModelResponse, text: str) -> None:
    if reply.tool_calls:
        talk.give_result(reply.tool_calls[0], text)
    else:
        talk.say(text)
