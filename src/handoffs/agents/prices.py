"""What a model's calls cost: the most that one can, and what one did. Prices are genai-prices'."""

from __future__ import annotations

import contextlib
import functools
import time
from typing import NamedTuple, TypeAlias

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.usage import RequestUsage

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Usage

Price: TypeAlias = tuple[float, float]  # dollars for a million tokens: in, and out

_MILLION = 1_000_000
_PROBE_TOKENS = 10_000
_RATES_KEPT_S = 900  # some providers charge by the time of day


class _Name(NamedTuple):
    model: str | None
    provider: str | None
    url: str | None


def checked(price: Price | None) -> Price | None:
    is_pair = isinstance(price, tuple) and len(price) == 2
    if price is None or (is_pair and all(isinstance(it, int | float) and it >= 0 for it in price)):
        return price
    raise UsageError(f"price is {price!r}. Give dollars for a million tokens, as (input, output).")


class Pricing:
    """`price` is for a model that genai-prices does not know, or knows at another price."""

    def __init__(self, model: Model, price: Price | None) -> None:
        self._price = price
        models = model.models if isinstance(model, FallbackModel) else [model]
        self._names = [_Name(each.model_name, each.system, each.base_url) for each in models]
        self.is_known = price is not None or all(map(_is_listed, self._names))

    def most(self, input_tokens: int, output_tokens: int) -> float:
        if self._price:
            return (self._price[0] * input_tokens + self._price[1] * output_tokens) / _MILLION
        tier, period = 1 << input_tokens.bit_length(), int(time.time() // _RATES_KEPT_S)
        rates = (_dearest_rates(name, tier, period) for name in self._names)
        return max(
            fee + rate_in * input_tokens + out * output_tokens for fee, rate_in, out in rates
        )

    def usage_of(self, response: ModelResponse) -> Usage:
        used = response.usage
        return Usage(
            0, 1, used.input_tokens, used.cache_read_tokens, used.output_tokens, self._usd(response)
        )

    def _usd(self, response: ModelResponse) -> float:
        used = response.usage
        if self._price is None:
            if used.cost is not None:
                return float(used.cost)
            if _is_listed(
                _Name(response.model_name, response.provider_name, response.provider_url)
            ):
                with contextlib.suppress(LookupError, ValueError):
                    return float(response.cost().total_price)
        return self.most(used.input_tokens, used.output_tokens) if self.is_known else 0.0


def _cost(name: _Name, **tokens: int) -> float:
    probe = ModelResponse(
        [],
        usage=RequestUsage(**tokens),  # type: ignore[arg-type]
        model_name=name.model,
        provider_name=name.provider,
        provider_url=name.url,
    )
    return float(probe.cost().total_price)


@functools.lru_cache(maxsize=256)
def _is_listed(name: _Name) -> bool:
    """Kept, since finding that a model has no price takes a search through every provider."""
    try:
        _cost(name, input_tokens=1)
    except (LookupError, ValueError):
        return False
    return True


@functools.lru_cache(maxsize=1024)
def _dearest_rates(name: _Name, tier: int, period: int) -> tuple[float, float, float]:
    """For prompts of up to `tier` tokens: the fee for a call, and the rates for a token."""
    plain = _cost(name, input_tokens=tier)
    cached = _cost(name, input_tokens=tier, cache_write_tokens=tier, cache_write_1h_tokens=tier)
    answered = _cost(name, input_tokens=tier, output_tokens=_PROBE_TOKENS)
    return _cost(name), max(plain, cached) / tier, (answered - plain) / _PROBE_TOKENS
