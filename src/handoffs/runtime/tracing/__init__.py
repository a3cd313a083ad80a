"""OpenTelemetry traces. Nothing here imports OpenTelemetry unless the program already has."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step
    from handoffs.runtime.tracing.legs import Leg


def is_on() -> bool:
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    unset = trace.ProxyTracerProvider | trace.NoOpTracerProvider
    return not isinstance(trace.get_tracer_provider(), unset)


def leg_from(top: Step) -> Leg | None:
    """What traces the first step that an execution performs, and all below it, if anything does."""
    if not is_on():
        return None
    from handoffs.runtime.tracing.legs import Leg

    return Leg.of(top)


def carrier() -> dict[str, str]:
    """The `traceparent` and `tracestate` of the current span, to be sent with a call."""
    if not is_on():
        return {}
    from handoffs.runtime.tracing.contexts import carrier_of

    return carrier_of(None)


@contextlib.contextmanager
def joining(carried: Mapping[str, object]) -> Iterator[None]:
    """Make runs that start in here part of a caller's trace, such as the one in an MCP `_meta`."""
    if not is_on():
        yield
        return
    from opentelemetry import context

    from handoffs.runtime.tracing.contexts import context_of

    token = context.attach(context_of(carried, context.get_current()))
    try:
        yield
    finally:
        context.detach(token)


def annotate(name: str, value: str) -> None:
    """Add an attribute to the current span."""
    if is_on():
        from opentelemetry import trace

        trace.get_current_span().set_attribute(name, value)
