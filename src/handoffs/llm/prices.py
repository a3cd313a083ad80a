"""The most that a model's call can cost. Prices are genai-prices', which each model extra has."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import genai_prices

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Usage

Price: TypeAlias = tuple[float, float]  # dollars for a million tokens: in, and out

_MILLION = 1_000_000
_PROBE_TOKENS = 10_000
_RATES_KEPT_S = 900  # some providers charge by the time of day


class ModelName(NamedTuple):
    model: str | None
    provider: str | None
    url: str | None


class Tokens(NamedTuple):
    """As a provider counted them. `input` includes those read from its cache and written to it."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


def checked(price: Price | None) -> Price | None:
    is_pair = isinstance(price, tuple) and len(price) == 2
    if price is None or (is_pair and all(isinstance(it, int | float) and it >= 0 for it in price)):
        return price
    raise UsageError(f"price is {price!r}. Give dollars for a million tokens, as (input, output).")


class Rates:
    """`price` is for a model that genai-prices does not know, or knows at another price."""

    def __init__(self, names: Iterable[ModelName], price: Price | None) -> None:
        self._price, self._names = price, list(names)
        self.is_known = price is not None or all(map(is_listed, self._names))

    def most(self, input_tokens: int, output_tokens: int) -> float:
        if self._price:
            return (self._price[0] * input_tokens + self._price[1] * output_tokens) / _MILLION
        tier, period = 1 << input_tokens.bit_length(), int(time.time() // _RATES_KEPT_S)
        rates = (_dearest_rates(name, tier, period) for name in self._names)
        return max(
            fee + rate_in * input_tokens + out * output_tokens for fee, rate_in, out in rates
        )

    def usage_of(self, tokens: Tokens, usd: float | None) -> Usage:
        """What one reply used. `usd` is its cost, if the framework knows it."""
        if self._price or usd is None:
            usd = self._usd(tokens) if self.is_known else 0.0
        return Usage(0, 1, tokens.input, tokens.cache_read, tokens.output, usd)

    def _usd(self, tokens: Tokens) -> float:
        if self._price is None and len(self._names) == 1:
            with contextlib.suppress(LookupError, ValueError):
                counts = {f"{name}_tokens": count for name, count in tokens._asdict().items()}
                return cost(self._names[0], **counts)
        return self.most(tokens.input, tokens.output)


def cost(name: ModelName, **tokens: int) -> float:
    """Raises `LookupError` or `ValueError` if it has no price."""
    price = functools.partial(
        genai_prices.calc_price, genai_prices.Usage(**tokens), name.model or ""
    )
    if name.url:
        with contextlib.suppress(LookupError):
            return float(price(provider_api_url=name.url).total_price)
    return float(price(provider_id=name.provider).total_price)


@functools.lru_cache(maxsize=256)
def is_listed(name: ModelName) -> bool:
    """Kept, since finding that a model has no price takes a search through every provider."""
    try:
        cost(name, input_tokens=1)
    except (LookupError, ValueError):
        return False
    return True


@functools.lru_cache(maxsize=1024)
def _dearest_rates(name: ModelName, tier: int, period: int) -> tuple[float, float, float]:
    """For prompts of up to `tier` tokens: the fee for a call, and the rates for a token."""
    plain = cost(name, input_tokens=tier)
    cached = cost(name, input_tokens=tier, cache_write_tokens=tier, cache_write_1h_tokens=tier)
    answered = cost(name, input_tokens=tier, output_tokens=_PROBE_TOKENS)
    return cost(name), max(plain, cached) / tier, (answered - plain) / _PROBE_TOKENS
