"""The model of an OpenAI agent, with its requests passed through the guard."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

from agents import FunctionTool, Model, ModelResponse
from openai.types.responses import Response, ResponseCompletedEvent, ResponseUsage

from handoffs.adapters.openai_agents import _compat
from handoffs.adapters.openai_agents.requests import calls_in, request_to, response_of, user_message
from handoffs.adapters.wrapping.guard import Guard, status_of
from handoffs.adapters.wrapping.model_calls import Notes, Prompt, with_notes
from handoffs.core.outcomes import NotCompleted
from handoffs.llm.call import Answer
from handoffs.llm.handles import OPEN
from handoffs.llm.request import Request

# Stands for one run, whose handoffs may filter the earlier calls out of its messages.
_RUN: contextvars.ContextVar[object] = contextvars.ContextVar("run", default=None)


@_compat.hook_run
async def _run(guard: Guard, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    token = _RUN.set(object())
    try:
        return await original(*args, **kwargs)
    finally:
        _RUN.reset(token)


@_compat.hook_get_model
def _get_model(guard: Guard, original: Callable[..., Model], *args: Any, **kwargs: Any) -> Model:
    model = original(*args, **kwargs)
    methods = functools.partial(_response, guard, model), functools.partial(_stream, guard, model)
    return _compat.with_methods(model, *methods)


async def _response(guard: Guard, model: Model, /, **given: Any) -> ModelResponse:
    form, said = given["output_schema"], given["input"]
    functions = [each for each in given["tools"] if isinstance(each, FunctionTool)]
    guard.offer(
        [each.name for each in functions if each.name != OPEN.name],
        [each.name for each in given["tools"] if not isinstance(each, FunctionTool)],
    )
    setting = [
        given["system_instructions"],
        [[each.name, each.description, each.params_json_schema] for each in functions],
        [[it.tool_name, it.tool_description, it.input_json_schema] for it in given["handoffs"]],
        form and not form.is_plain_text() and form.json_schema(),
    ]
    items, responses = [user_message(said)] if isinstance(said, str) else said, []

    def request(notes: Notes) -> Request:
        return request_to(guard, model, given | {"input": with_notes(items, notes, user_message)})

    def read(answer: Answer) -> tuple[int, list[str]]:
        responses.append(response := response_of(answer))
        return answer.record["input_tokens"], [call.call_id for call in calls_in(response)]

    answered = [it["call_id"] for it in items if it.get("type") == "function_call_output"]
    entries = [[said]] if isinstance(said, str) else [[each] for each in items]
    try:
        await guard.reply(Prompt(entries, setting, None, answered, request, read, _RUN.get()))
    except NotCompleted as failure:
        vars(failure).update(status_code=status_of(failure))
        raise
    return responses[0]


async def _stream(
    guard: Guard, model: Model, /, *args: Any, **given: Any
) -> AsyncIterator[ResponseCompletedEvent]:
    """Nothing may act on a reply before it is recorded, so it comes as one event."""
    given |= zip(inspect.signature(model.get_response).parameters, args, strict=False)
    reply = await _response(guard, model, **given)
    usage = ResponseUsage.model_construct(**vars(reply.usage))
    response = Response.model_construct(id=reply.response_id, output=reply.output, usage=usage)
    yield ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)
