"""`hf.Agent`: a worker whose calls and answer a model chooses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from pydantic import ValidationError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from handoffs.agents import models
from handoffs.agents.answers import ANSWER_TOOL, AnswerForm, is_prose
from handoffs.agents.conversation import Conversation, json_of
from handoffs.agents.toolbox import Toolbox
from handoffs.core.budgets import Budget
from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode, explain
from handoffs.llm.handles import HANDLE_OVER, MAX_RESULT_CHARS, OPEN, Handles, may_give_handles
from handoffs.llm.identity import replays_earlier_release
from handoffs.llm.loop_detection import DEFAULT_MAX_REPEATS, LoopDetector
from handoffs.llm.prices import Price
from handoffs.llm.prompts import tell_task, tool_names
from handoffs.llm.repairs import CORRECT_IT, DEFAULT_REPAIRS, judge
from handoffs.llm.tools import REPORT, TargetTool, Tool
from handoffs.llm.worker import DEFAULT_MAX_TURNS, ModelWorker
from handoffs.runtime.clock import Duration, count
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.results import Output, Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import CheckFunction

T = TypeVar("T")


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


class Agent(ModelWorker[T]):
    """A model with tools. Hand it work with `hf.handoff(agent, "prompt", name=value, ...)`.

    `model` is PROVIDER:NAME or a Pydantic AI model, and `settings` are its `ModelSettings`. An
    answer that fails a check goes back to the model up to `repairs` times. `can_report` lets the
    model say that it is unsure, incomplete or needs a person; an agent with tools can by default.
    `description` and `inputs`, a type for each name, are what another agent sees of it as a tool.
    """

    # What could be better in an answer. It is sent back while repairs last, and then it stands.
    advise: Callable[[Any], list[str]] | None = None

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
        max_turns: int = DEFAULT_MAX_TURNS,
        repairs: int = DEFAULT_REPAIRS,
        max_result_chars: int = MAX_RESULT_CHARS,
        handle_over: int | None = HANDLE_OVER,
        max_repeats: int | None = DEFAULT_MAX_REPEATS,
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
            price=price,
            max_turns=max_turns,
            repairs=repairs,
            handle_over=handle_over,
            max_repeats=max_repeats,
            description=description,
        )
        if not isinstance(instructions, str):
            raise UsageError(f"The instructions of {name} must be text. Pass the rest as inputs.")
        self.model = models.checked(model)
        self.settings = settings or ModelSettings()
        self.max_result_chars = count(max_result_chars, "max_result_chars", least=1)
        self.inputs = inputs
        self._cast(instructions, output, can_report)

    def recast(
        self, name: str, instructions: str, output: Any, tools: Iterable[Any] | None = None
    ) -> Agent[Any]:
        """The same model and settings in another role. Its checks go if its output type does."""
        other: Agent[Any] = self.changed(name=name)
        other.original = other
        if tools is not None:
            other.tools = ModelWorker(name, tools=tools).tools
        if output != self.output.annotation:
            other.checks = ()
        other._cast(instructions, output, self._can_report)
        return other

    def _cast(self, instructions: str, output: Any, can_report: bool | None) -> None:
        self.output = Output(output, trusted=True)
        self._form = AnswerForm(output, self.name)
        self.instructions, self._can_report = instructions, can_report
        self._offered = self._offer(bool(self.tools) if can_report is None else can_report)
        self._definitions = {name: _definition(tool) for name, tool in self._offered.items()}
        forms = [*self._definitions.values(), *([] if self._form.is_text else [self._form.as_tool])]
        self._schema_bytes = sum(map(_bytes_of, forms))

    def definition(self) -> list[object]:
        return [*super().definition(), self.instructions, self.model, repr(self.settings)]

    async def review(self, step: Step, returned: Any) -> Verdict:
        verdict = await super().review(step, returned)
        if self.advise and not verdict.causes:
            verdict.corrections += self.advise(verdict.value)
        return verdict

    def _offer(self, can_report: bool) -> dict[str, Tool]:
        names = tool_names(self.tools)
        offered: dict[str, Tool] = {
            names[it]: TargetTool(self.tools[it], names[it]) for it in names
        }
        if taken := offered.keys() & {ANSWER_TOOL, OPEN.name, *([REPORT.name] * can_report)}:
            raise UsageError(f"The tool name {min(taken)} is taken. Give the tool a `name=`.")
        if can_report:
            offered[REPORT.name] = REPORT
        if any(map(may_give_handles, self.tools.values())):
            offered[OPEN.name] = OPEN
        return offered

    async def perform(self, step: Step) -> Verdict:
        # Entering gives a model's client connections on this loop; the last to leave closes them.
        async with models.on_this_loop(self.model) as model:
            return await self._converse(step, model)

    async def _converse(self, step: Step, model: Model) -> Verdict:
        handles = Handles(step, self.handle_over, self.max_result_chars)
        task = handles.notice(tell_task(step.call, step.run.secrets))
        # The tools are the same on every turn: providers cache them, and bind reasoning to them.
        offered, tools, size = self._offered, self._definitions, self._schema_bytes
        if handles.held and OPEN.name not in offered:
            offered, tools = {**offered, OPEN.name: OPEN}, {**tools, OPEN.name: _definition(OPEN)}
            size += _bytes_of(tools[OPEN.name])
        talk = Conversation(self, model, step, size)
        talk.say("\n\n".join([task, *self._what_to_read(step)]))
        loops = LoopDetector(self.name, self.max_repeats)
        toolbox = Toolbox(step, offered, self.max_result_chars, handles, loops)
        only_answers = not (tools or self._form.is_text)
        repairs, forced, by_schema = self.repairs, only_answers, False
        while talk.turn < self.max_turns:
            parameters = self._parameters(list(tools.values()), forced)
            if forced and by_schema:
                parameters = ModelRequestParameters(
                    output_mode="native", output_object=self._form.as_object
                )
            reply = await talk.reply(parameters)
            was_forced, forced = forced, only_answers
            has_turns = talk.turn < self.max_turns
            answer = _answer_in(reply)
            if answer is None:
                if has_turns:  # or else nobody would hear of what the calls did
                    calls = reply.tool_calls
                    results = await toolbox.carry_out(calls)
                    if toolbox.has_failed_read:
                        results[-1] = "\n".join([results[-1], *self.reads_to_make(step)])
                    for call, told in zip(calls, results, strict=True):
                        talk.give_result(call, told)
                continue

            try:
                result = self._form.read(answer, was_forced and not only_answers)
            except ValidationError as error:
                result = self.misfit(step, "it is in words" if is_prose(error) else explain(error))
                forced = not self._form.is_text and not self._lacks_evidence(step)
                is_ready = forced and not result.corrections
                if is_ready and has_turns and is_prose(error):
                    if not was_forced:
                        _send_back(talk, reply, f"Now give that answer by calling {ANSWER_TOOL}.")
                        continue
                    if not by_schema and self._form.can_be_constrained and _takes_a_schema(model):
                        by_schema = True
                        _send_back(talk, reply, "Now give that answer as JSON alone.")
                        continue
            judged = await judge(self, step, talk.digest, result, repairs > 0 and has_turns)
            if isinstance(judged, Verdict):
                toolbox.add_unseen(judged)
                return judged
            repairs -= 1
            forced |= by_schema and judged.endswith(CORRECT_IT) and not self.reads_to_make(step)
            loops.start_over()
            _send_back(talk, reply, judged)
        raise self.out_of_turns()

    def _what_to_read(self, step: Step) -> list[str]:
        """A model that is not told may make its figures up, which would cost it a repair."""
        claims, names = self.output.claims, tool_names(self.tools)
        unread = claims.sources_to_read(step.evidence()) if claims else []
        if not (tools := [names[it] for it in unread if it in names]) or replays_earlier_release(
            step
        ):
            return []
        first = "Your answer is checked against what your tools return. "
        first += f"Call {' and '.join(tools)} first."
        return ["\n".join([first, *self.reads_to_make(step)])]

    def _parameters(self, tools: list[ToolDefinition], forced: bool) -> ModelRequestParameters:
        """A `forced` reply must be a tool call, where the provider can see to that."""
        parameters = ModelRequestParameters(function_tools=tools, allow_text_output=not forced)
        if not self._form.is_text:
            # Not every provider takes tools and a native schema in one request.
            is_native = not tools and self._form.can_be_constrained
            parameters.output_mode = "auto" if is_native else "tool"
            parameters.output_tools = [self._form.as_tool]
            parameters.output_object = self._form.as_object
        return parameters


def _takes_a_schema(model: Model) -> bool:
    """Some, such as llama.cpp, let a model write on when it is told to call a tool. They do hold it
    to a schema, in a request with no tools. Other providers refuse such a request after a call."""
    is_chat = any(each.__name__ == "OpenAIChatModel" for each in type(model).__mro__)
    return is_chat and bool(model.profile.get("supports_json_schema_output"))


def _definition(tool: Tool) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=tool.schema
    )


def _bytes_of(tool: ToolDefinition) -> int:
    return len(encode([tool.name, tool.description, tool.parameters_json_schema]))


def _answer_in(reply: ModelResponse) -> str | None:
    """None if it calls tools: text beside a call was written before its result."""
    calls = reply.tool_calls
    if not calls:
        return reply.text or ""
    return json_of(calls[0]) if [call.tool_name for call in calls] == [ANSWER_TOOL] else None


def _send_back(talk: Conversation, reply: ModelResponse, text: str) -> None:
    if reply.tool_calls:
        talk.give_result(reply.tool_calls[0], text)
    else:
        talk.say(text)
