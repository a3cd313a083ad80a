"""What the calls of a Pydantic AI model cost."""

from __future__ import annotations

import contextlib

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel

from handoffs.core.outcomes import Usage
from handoffs.runtime.prices import ModelName, Price, Rates, is_listed


class Pricing(Rates):
    def __init__(self, model: Model, price: Price | None) -> None:
        models = model.models if isinstance(model, FallbackModel) else [model]
        names = [ModelName(each.model_name, each.system, each.base_url) for each in models]
        super().__init__(names, price)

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
            if is_listed(
                ModelName(response.model_name, response.provider_name, response.provider_url)
            ):
                with contextlib.suppress(LookupError, ValueError):
                    return float(response.cost().total_price)
        return self.most(used.input_tokens, used.output_tokens) if self.is_known else 0.0
