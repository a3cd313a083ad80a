"""A tracer provider for the command line, where no program of the user's can set one up."""

from __future__ import annotations

import os
from collections.abc import Callable

from handoffs.core.errors import how_to_install

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def trace_as_configured(complain: Callable[[str], None]) -> None:
    """Follow OTEL_TRACES_EXPORTER. A command goes on even if its traces cannot be sent."""
    names = {name.strip() for name in os.environ.get("OTEL_TRACES_EXPORTER", "").split(",")}
    if names := names - {"", "none"}:
        try:
            _set_up(names)
        except (ImportError, LookupError, ValueError) as error:
            complain(
                f"No traces are sent ({error}). Check the OTEL_* variables, and that the "
                f"exporter is installed. The one for OTLP is an extra. {how_to_install('traces')}"
            )


def _set_up(names: set[str]) -> None:
    from importlib.metadata import entry_points

    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return  # as under `opentelemetry-instrument`
    exporters = entry_points(group="opentelemetry_traces_exporter")
    provider = TracerProvider()
    for name in (_otlp() if name == "otlp" else name for name in names):
        if name not in exporters.names:
            raise LookupError(f"there is no exporter {name}")
        provider.add_span_processor(BatchSpanProcessor(exporters[name].load()()))
    trace.set_tracer_provider(provider)


def _otlp() -> str:
    setting = os.environ.get
    protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or setting(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    return _OTLP.get(protocol or "http/protobuf", f"for OTLP over {protocol}")
