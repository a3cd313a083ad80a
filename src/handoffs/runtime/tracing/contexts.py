"""A span's identity: as W3C Trace Context text, and chosen ahead of the span."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

# Not the program's propagators: baggage may hold personal data, and these go to the ledger and to
# other people's servers.
_W3C = TraceContextTextMapPropagator()


def carrier_of(context: Context | None) -> dict[str, str]:
    carried: dict[str, str] = {}
    _W3C.inject(carried, context)
    return carried


def context_of(carried: Mapping[str, object], otherwise: Context | None = None) -> Context:
    """What is not a valid trace context is ignored, as the W3C's specification says."""
    texts = {name: text for name in _W3C.fields if isinstance(text := carried.get(name), str)}
    return _W3C.extract(texts, otherwise)


def within(span: trace.Span) -> Context:
    return trace.set_span_in_context(span, Context())


class ChosenIds:
    """A tracer whose next span gets the ids that are set here.

    The API cannot choose ids, so this takes the place of the public `id_generator` of the SDK's
    tracer, in a copy. Under a provider that has none, they are not `honoured`.
    """

    trace_id = span_id = 0

    def __init__(self, tracer: trace.Tracer) -> None:
        self._usual: Any = getattr(tracer, "id_generator", None)
        self.honoured = self._usual is not None
        self.tracer = tracer
        if self.honoured:
            self.tracer = copy.copy(tracer)
            vars(self.tracer)["id_generator"] = self

    def generate_trace_id(self) -> int:
        return self.trace_id or self._usual.generate_trace_id()

    def generate_span_id(self) -> int:
        return self.span_id or self._usual.generate_span_id()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)
