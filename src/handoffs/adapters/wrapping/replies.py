"""One recorded, paid request to a model that is not Pydantic AI's."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from handoffs.adapters.wrapping.guard import Guard, Request
from handoffs.core.outcomes import Stop, Usage
from handoffs.runtime.branches import Branch
from handoffs.runtime.durable import ModelCall
from handoffs.runtime.faults import causes_of, describe, http_status
from handoffs.runtime.prices import ModelName, Rates, cost
from handoffs.runtime.spending import Passage
from handoffs.runtime.steps import Step

_SHORTEST_KEY = 8

# The frameworks pass on each provider's own words for how a reply ended, and for its errors.
_FILTERED = re.compile(
    r"content_filter|refusal|safety|recitation|blocklist|prohibited_content|spii|guardrail"
)
_CUT_OFF = re.compile(
    r"length|max_(output_)?tokens|context_window|incomplete|malformed|unexpected_tool_call|error"
)
_NO_QUOTA = re.compile(r"insufficient_quota|billing_|credit.balance|spend_limit|usage_limit")
_CONTEXT_FULL = re.compile(r"context_length_exceeded|ContextOverflowError")


class Reply(NamedTuple):
    record: Any  # plain data, from which the adapter makes its framework's reply
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    ending: str  # in its provider's words
    cache_writes: tuple[int, int] = (0, 0)  # in tokens: all, and those kept for an hour


async def recorded_reply(
    guard: Guard,
    model: ModelName,
    request: Request,
    max_tokens: int | None,
    send: Callable[[int | None], Awaitable[Reply]],
    keys: Iterable[object],
) -> Any:
    """The `record` that `send` gets, or got before. `send` is given the `max_tokens` to ask for.

    `keys` are the provider's, to be kept out of errors. Raises `NotCompleted`.
    """
    worker, name = guard.worker, model.model or "of no name"

    def record(branch: Branch, most_tokens: int, **identity: Any) -> Awaitable[Any]:
        async def ask(step: Step) -> Any:
            rates = Rates([model], worker.price)
            passage = Passage(step, (model.provider, model.url or name), worker.gate, name)
            price = rates.most if rates.is_known else None
            async with passage.paid(price, most_tokens, max_tokens) as limit:
                try:
                    reply = await send(limit)
                except Exception as error:
                    if http_status(_beneath(error)):  # it was turned away, which costs nothing
                        passage.used = Usage(model_calls=1)
                    raise _failure(error, name, keys, step) from None
                if reply.input_tokens or not passage.is_limited:
                    usd = _usd(reply, model, rates, worker.price is None)
                    tokens = reply.input_tokens, reply.cached_tokens, reply.output_tokens
                    passage.used = Usage(0, 1, *tokens, usd)
            _require_whole(reply, limit, name)
            return {"reply": reply.record, "input_tokens": reply.input_tokens}

        return ModelCall("model", ask).recorded(branch, **identity)

    return (await guard.reply(request, record, lambda found: found["input_tokens"]))["reply"]


def _require_whole(reply: Reply, limit: int | None, name: str) -> None:
    if _FILTERED.search(reply.ending.lower()):
        code, problem = "content_filter", "was refused or filtered. Reword the task."
    elif _CUT_OFF.search(reply.ending.lower()) or (limit and reply.output_tokens >= limit):
        code = "cut_off"
        problem = "was cut off. Raise its limit on tokens or the budget, or ask for less."
    else:
        return
    raise Stop("failed", code, f"The reply of the model {name} {problem}")


def _usd(reply: Reply, model: ModelName, rates: Rates, is_listed: bool) -> float:
    if not rates.is_known:
        return 0.0
    if is_listed:
        with contextlib.suppress(LookupError, ValueError):
            return cost(
                model,
                input_tokens=reply.input_tokens,
                cache_read_tokens=reply.cached_tokens,
                cache_write_tokens=reply.cache_writes[0],
                cache_write_1h_tokens=reply.cache_writes[1],
                output_tokens=reply.output_tokens,
            )
    return rates.most(reply.input_tokens, reply.output_tokens)


def _beneath(error: BaseException) -> BaseException:
    """The error that has the provider's answer. LangChain raises Google's from another."""
    cause = error.__cause__
    return cause if cause and http_status(cause) and not http_status(error) else error


def _failure(raised: Exception, name: str, keys: Iterable[object], step: Step) -> Stop:
    # Providers' SDKs have classes of their own for these, which share only a word of the name.
    kinds = " ".join(kind.__name__ for kind in type(raised).__mro__)
    error, secrets = _beneath(raised), step.run.secrets
    if "Timeout" in kinds or "Connect" in kinds:
        error = (TimeoutError if "Timeout" in kinds else ConnectionError)(str(error))
    status, text = http_status(error), describe(error, secrets)
    said = f"{kinds} {getattr(error, 'code', '')} {getattr(error, 'type', '')} {text}"
    found = causes_of(error, f"The model {name}", secrets, step.run.clock.now())[0]
    code, message, wait_s = found.reason.code, found.reason.message, found.reason.retry_after
    if status == 402 or _NO_QUOTA.search(said):
        code, message = "no_quota", f"The model {name} is out of quota ({text}). Check the account."
    elif _CONTEXT_FULL.search(said):
        code = "context_full"
        message = f"The model {name} cannot hold this conversation ({text}). Split the task."
    elif code == "crashed":
        code = "wrong_use" if status in (401, 404) else "model_error"
    for key in keys:  # some servers repeat a key that they refuse
        if isinstance(key, str) and len(key) >= _SHORTEST_KEY:
            message = message.replace(key, "<secret>")
    return Stop(found.status, code, message, wait_s)
