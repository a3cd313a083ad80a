"""One recorded request to a model: what it cost, and its reply or the reason that there is none."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from pydantic import TypeAdapter
from pydantic_ai import exceptions as errors
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel

from handoffs.agents.prices import Pricing
from handoffs.core.outcomes import Status, Stop, Usage
from handoffs.runtime.branches import Branch
from handoffs.runtime.durable import ModelCall
from handoffs.runtime.faults import http_status, retry_after
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.prices import Price
from handoffs.runtime.spending import Passage
from handoffs.runtime.steps import Step

_RESPONSE = TypeAdapter(ModelResponse)
_DETAIL_CHARS = 500
_SHORTEST_KEY = 8
_LATER = "Try again later."
_STOPPED_SHORT = ("content_filter", "length", "error")

# The first row that fits an error names it: status, code, what happened, the next step.
_FAILURES: tuple[tuple[Any, Status, str, str, str], ...] = (
    (
        (errors.ModelRequestTimeout, errors.ModelTimeoutError),
        *("unknown", "timeout", "gave no answer in time"),
        "Try again, or raise `request_timeout` in the agent's `settings=`.",
    ),
    (errors.ModelQuotaExceededError, "failed", "no_quota", "is out of quota", "Check the account."),
    (errors.ModelRateLimitError, "failed", "rate_limited", "was rate-limited", _LATER),
    (
        (errors.ModelServerError, errors.ModelUnavailableError, errors.ModelConnectionError),
        *("failed", "unavailable", "is unavailable", _LATER),
    ),
    (errors.ModelAuthenticationError, "failed", "wrong_use", "refused the key", "Check the key."),
    (errors.ModelNotFoundError, "failed", "wrong_use", "was not found", "Check its name."),
    (
        errors.ModelContextWindowExceededError,
        *("failed", "context_full", "cannot hold this conversation"),
        "Split the task, or have its tools return less.",
    ),
    (errors.ContentFilterError, "failed", "content_filter", "was filtered", "Reword the task."),
    (errors.ModelEmptyResponseError, "failed", "empty_reply", "gave an empty reply", _LATER),
    (errors.UserError, "failed", "wrong_use", "cannot do this", "Change the model or the agent."),
    (Exception, "failed", "model_error", "failed", "Fix the cause, or try again later."),
)
_HTTP_KINDS: dict[int, type[Exception]] = {
    408: errors.ModelTimeoutError,
    429: errors.ModelRateLimitError,
    504: errors.ModelTimeoutError,
}

# After these the provider may have done the work, and charged for it.
_UNANSWERED = (
    errors.ModelRequestTimeout,
    errors.ModelConnectionError,
    errors.UnexpectedModelBehavior,
)


class Asking(msgspec.Struct):
    """How one worker uses a model. `price` is for one that genai-prices does not know."""

    model: Model
    gate: Gate | None = None
    price: Price | None = None
    carries_on: bool = False  # the loop knows what to do with an empty or a paused reply


async def recorded_request(
    caller: Branch,
    asking: Asking,
    send: Callable[[int | None], Awaitable[ModelResponse]],
    input_tokens: int,
    max_tokens: int | None,
    /,
    **identity: Any,
) -> ModelResponse:
    """The reply that `send` gets, or the one that it got before for this `identity`.

    `input_tokens` is the most that the request can hold. `send` is given the `max_tokens` to ask
    for, which a budget may set or lower. Raises `NotCompleted` unless the reply is whole.
    """
    model = asking.model
    live: list[ModelResponse] = []

    async def request(step: Step) -> Any:
        pricing = Pricing(model, asking.price)
        downstream = (model.system, model.base_url or id(model))
        passage = Passage(step, downstream, asking.gate, model.model_name)
        price = pricing.most if pricing.is_known else None
        async with passage.paid(price, input_tokens, max_tokens) as limit:
            try:
                response = await send(limit)
            except (errors.FallbackExceptionGroup, errors.AgentRunError, errors.UserError) as error:
                tried = error.exceptions if isinstance(error, ExceptionGroup) else [error]
                if not any(isinstance(each, _UNANSWERED) for each in tried):
                    passage.used = Usage(model_calls=1)
                failures = [_failure(each, model, step) for each in tried]
                if len(failures) == 1:
                    raise failures[0] from None
                raise ExceptionGroup("Every model failed.", failures) from None
            if not response.usage.unmeasured_requests or not passage.is_limited:
                passage.used = pricing.usage_of(response)
        if not asking.carries_on or response.finish_reason in _STOPPED_SHORT:
            _require_whole(response, model.model_name)
        live.append(response)
        return _RESPONSE.serializer.to_python(response, mode="json", exclude_none=True)

    record = await ModelCall("model", request).recorded(caller, **identity)
    return live[0] if live else _RESPONSE.validate_python(record)


def _require_whole(response: ModelResponse, name: str) -> None:
    if response.finish_reason == "content_filter":
        code, problem = "content_filter", "was stopped by a content filter. Reword the task."
    elif response.finish_reason == "length":
        code = "cut_off"
        problem = "was cut off. Raise `max_tokens` in the agent's `settings=`, or ask for less."
    elif response.finish_reason == "error" or response.state != "complete":
        code, problem = "cut_off", f"broke off before its end. {_LATER}"
    elif not response.tool_calls and not (response.text or "").strip():
        code, problem = "empty_reply", f"was empty. {_LATER}"
    else:
        return
    raise Stop("failed", code, f"The reply of the model {name} {problem}")


def _failure(error: Exception, model: Model, step: Step) -> Stop:
    kind = type(error)
    if kind is errors.ModelHTTPError and (http := http_status(error) or 0):  # left unsorted
        kind = _HTTP_KINDS.get(http, errors.ModelServerError if http >= 500 else kind)
    _, status, code, what, then = next(row for row in _FAILURES if issubclass(kind, row[0]))
    detail = str(error)
    for key in _keys_of(model):  # some servers repeat the key that they refuse
        detail = detail.replace(key, "<secret>")
    detail = step.run.secrets.scrub(detail)[:_DETAIL_CHARS].rstrip(".")
    now = step.run.clock.now()
    if (wait_s := retry_after(error, now)) is not None:
        at = datetime.fromtimestamp(now + min(wait_s, 1e9), UTC)
        then = f"Try again in {wait_s:g} s, at {at:%H:%M:%S} UTC."
    return Stop(status, code, f"The model {model.model_name} {what} ({detail}). {then}", wait_s)


def _keys_of(model: Model) -> list[str]:
    if isinstance(model, FallbackModel):
        return [key for each in model.models for key in _keys_of(each)]
    client = getattr(model, "client", None)
    key = getattr(getattr(client, "_api_client", client), "api_key", None)  # Google's is inside
    return [key] if isinstance(key, str) and len(key) >= _SHORTEST_KEY else []
