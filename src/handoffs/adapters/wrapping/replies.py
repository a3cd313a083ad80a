"""One recorded, paid request to a model that is not Pydantic AI's."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from handoffs.adapters.wrapping.guard import Guard, Request
from handoffs.core.outcomes import Stop, Usage
from handoffs.runtime.branches import Branch
from handoffs.runtime.durable import ModelCall
from handoffs.runtime.faults import causes_of, http_status
from handoffs.runtime.prices import ModelName, Rates, cost
from handoffs.runtime.spending import Passage
from handoffs.runtime.steps import Step

_SHORTEST_KEY = 8


class Reply(NamedTuple):
    record: Any  # plain data, from which the adapter makes its framework's reply
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    stopped_short: bool = False


async def recorded_reply(
    guard: Guard,
    model: ModelName,
    request: Request,
    max_tokens: int | None,
    send: Callable[[int | None], Awaitable[Reply]],
    key: object = None,
) -> Any:
    """The `record` that `send` gets, or got before. `send` is given the `max_tokens` to ask for.

    `key` is the provider's, to be kept out of errors. Raises `NotCompleted`.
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
                    if http_status(error):  # it was turned away, which costs nothing
                        passage.used = Usage(model_calls=1)
                    raise _failure(error, name, key, step) from None
                if reply.input_tokens or not passage.is_limited:
                    usd = _usd(reply, model, rates, worker.price is None)
                    tokens = reply.input_tokens, reply.cached_tokens, reply.output_tokens
                    passage.used = Usage(0, 1, *tokens, usd)
            if reply.stopped_short or (limit and reply.output_tokens >= limit):
                then = "Raise its limit on tokens or the budget, or ask for less."
                raise Stop(
                    "failed", "cut_off", f"The reply of the model {name} was cut off. {then}"
                )
            return {"reply": reply.record, "input_tokens": reply.input_tokens}

        return ModelCall("model", ask).recorded(branch, **identity)

    return (await guard.reply(request, record, lambda found: found["input_tokens"]))["reply"]


def _usd(reply: Reply, model: ModelName, rates: Rates, is_listed: bool) -> float:
    if not rates.is_known:
        return 0.0
    if is_listed:
        with contextlib.suppress(LookupError, ValueError):
            return cost(
                model,
                input_tokens=reply.input_tokens,
                cache_read_tokens=reply.cached_tokens,
                output_tokens=reply.output_tokens,
            )
    return rates.most(reply.input_tokens, reply.output_tokens)


def _failure(error: Exception, name: str, key: object, step: Step) -> Stop:
    # Providers' SDKs have classes of their own for these, which share only a word of the name.
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "Timeout" in kinds or "Connect" in kinds:
        error = (TimeoutError if "Timeout" in kinds else ConnectionError)(str(error))
    found = causes_of(error, f"The model {name}", step.run.secrets, step.run.clock.now())[0]
    reason = found.reason
    if isinstance(key, str) and len(key) >= _SHORTEST_KEY:  # some servers repeat a refused key
        reason = msgspec.structs.replace(reason, message=reason.message.replace(key, "<secret>"))
    code = "model_error" if reason.code == "crashed" else reason.code
    code = "wrong_use" if http_status(error) in (401, 404) else code
    return Stop(found.status, code, reason.message, reason.retry_after)
