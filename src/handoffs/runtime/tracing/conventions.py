"""A step in the words of OpenTelemetry's conventions for generative AI."""

from __future__ import annotations

import os
from typing import TypeAlias

from opentelemetry.trace import Span, StatusCode

from handoffs.core.payloads import Payload, encode
from handoffs.core.secrets import Secrets
from handoffs.ledger.history import StepLog
from handoffs.ledger.records import Ended

Attributes: TypeAlias = dict[str, str | int | float | bool]

CONTENT_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
MAX_CONTENT_CHARS = 32_000

# By a step's kind: its operation, and the attribute that holds its name.
_OPERATIONS = {
    "flow": ("invoke_workflow", "gen_ai.workflow.name"),
    "worker": ("invoke_agent", "gen_ai.agent.name"),
    "source": ("execute_tool", "gen_ai.tool.name"),
    "effect": ("execute_tool", "gen_ai.tool.name"),
}
# The providers for which the conventions have another name than the frameworks.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gen_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_NO_ERROR = ("completed", "partial", "canceled")


def wants_content() -> bool:
    return os.environ.get(CONTENT_SWITCH, "").lower() in ("true", "span_only", "span_and_event")


def opening(run: str, step: StepLog) -> tuple[str, Attributes]:
    """The name and the attributes with which a step's span starts."""
    start, name = step.start, step.start.name
    attributes: Attributes = {
        "handoffs.run": run,
        "handoffs.step": f"{run}/{step.id}",
        "handoffs.kind": start.kind,
    }
    if start.attempt > 1:
        attributes["handoffs.attempt"] = start.attempt
    if start.round:
        attributes["handoffs.round"] = start.round
    if start.kind == "model":
        attributes["gen_ai.operation.name"] = name = "chat"
    elif start.kind in _OPERATIONS:
        operation, key = _OPERATIONS[start.kind]
        attributes |= {"gen_ai.operation.name": operation, key: name}
        name = f"{operation} {name}"
    return name, attributes


def describe(span: Span, step: StepLog, otherwise: str, content: Secrets | None) -> None:
    """Say how a step ended, or else give it the status `otherwise`.

    Content is left out unless `content` is given, which knows what to take out of it.
    """
    end = step.end
    attributes: Attributes = {"handoffs.status": end.status if end else otherwise}
    if step.reserved:
        span.update_name(f"chat {step.reserved.model}")
        attributes |= _model_call(step)
    if end and end.status != "completed":
        attributes["handoffs.reason"] = end.reason.code
    if end and end.status not in _NO_ERROR:
        attributes["error.type"] = end.reason.code
        # A reason's message may quote an argument, a result or a server's error.
        message = content.scrub(end.reason.message, MAX_CONTENT_CHARS) if content else None
        span.set_status(StatusCode.ERROR, message)
    if end and end.effects and step.start.kind == "effect":
        names = ("handoffs.effect.id", "handoffs.effect.state", "handoffs.effect.reused")
        attributes.update(zip(names, end.effects[0], strict=True))
    if content and step.start.kind in _OPERATIONS:
        attributes |= _content(step, end, content)
    span.set_attributes(attributes)


def _model_call(step: StepLog) -> Attributes:
    assert step.reserved
    provider, used = step.reserved.provider, step.last_try
    attributes: Attributes = {
        "gen_ai.request.model": step.reserved.model,
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider or "unknown"),
    }
    if step.is_measured and used.tokens:
        attributes |= {
            "gen_ai.usage.input_tokens": used.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": used.cached_tokens,
            "gen_ai.usage.output_tokens": used.output_tokens,
        }
        if used.usd:
            attributes["handoffs.usd"] = used.usd
    return attributes


def _content(step: StepLog, end: Ended | None, secrets: Secrets) -> Attributes:
    """A result that its caller was not given is not in the trace either."""
    is_tool = step.start.kind in ("source", "effect")
    attributes: Attributes = {}
    if step.start.input:
        text = _text(step.start.input, secrets)
        key = "gen_ai.tool.call.arguments" if is_tool else "gen_ai.input.messages"
        attributes[key] = text if is_tool else _message(text, role="user")
    if end and end.value and end.status in ("completed", "partial"):
        text = _text(end.value, secrets)
        key = "gen_ai.tool.call.result" if is_tool else "gen_ai.output.messages"
        attributes[key] = (
            text if is_tool else _message(text, role="assistant", finish_reason="stop")
        )
    return attributes


def _message(text: str, **fields: str) -> str:
    return encode([{**fields, "parts": [{"type": "text", "content": text}]}]).decode()


def _text(payload: Payload, secrets: Secrets) -> str:
    return secrets.scrub(bytes(payload.json).decode(), MAX_CONTENT_CHARS)
