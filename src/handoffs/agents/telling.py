"""What a model is told: its task, and how each of its tool calls ended."""

from __future__ import annotations

from typing import Any

from handoffs.core.outcomes import BaseOutcome, Completed, Outcome, Partial, Status
from handoffs.core.packing import Packed
from handoffs.core.payloads import encode
from handoffs.core.secrets import Secrets
from handoffs.runtime.targets import Call

_WHAT_NOW: dict[Status, str] = {
    "unknown": "No result came back, which does not mean that there is none. Do not guess it.",
    "canceled": "It was stopped, and there is no result. Do not guess it.",
    "failed": "There is no result. Do not guess it: correct the call, or say what is missing.",
    "rejected": "Its result was refused, and you cannot use it. Do not guess it.",
    "stale": "Its result is too old to use. Call it again, or say what is missing.",
    "partial": "Only part of the work was done. Do not present it as the whole.",
}


def tell_outcome(outcome: Outcome[Any], secrets: Secrets) -> str:
    """A tool's outcome, in words that a model can act on."""
    if isinstance(outcome, Completed):
        return _text(outcome.value, secrets)
    said = f"Status: {outcome.status}. {outcome.reason.message}"
    if outcome.reason.code == "definite_error":
        return f"{said} That is its answer, and the same call will get it again."
    said = f"{said} {_WHAT_NOW[outcome.status]}"
    if isinstance(outcome, Partial):
        said += f"\nMissing: {'; '.join(outcome.missing)}\nSo far: {_text(outcome.so_far, secrets)}"
    return said


def tell_task(call: Call, secrets: Secrets) -> str:
    """The prompt, then each named input on a line of its own."""
    shown = dict(call.plain)
    if call.outcomes:
        shown = Packed(_without_outcomes(call.inputs, secrets), secrets).plain
    prompt = [_as_text(shown.pop("prompt"))] if "prompt" in shown else []
    # As JSON, so that no input can pass for another, or for the prompt.
    named = "\n".join(f"{name}: {encode(value).decode()}" for name, value in shown.items())
    return "\n\n".join(filter(None, [*prompt, named])) or "Begin."


def cut(text: str, limit: int) -> str:
    return (
        f"This result is too long: you see only the first {limit} of its {len(text)} characters. "
        f"Draw no conclusion about the rest. Call the tool again for less.\n{text[:limit]}\n[cut]"
    )


def _text(value: Any, secrets: Secrets) -> str:
    packed = Packed(value, secrets)
    if packed.outcomes:
        packed = Packed(_without_outcomes(value, secrets), secrets)
    return _as_text(packed.plain) or '""'


def _as_text(plain: Any) -> str:
    return plain if isinstance(plain, str) else encode(plain).decode()


def _without_outcomes(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, Completed):
        return _without_outcomes(value.value, secrets)
    if isinstance(value, BaseOutcome):
        return tell_outcome(value, secrets)  # type: ignore[arg-type]
    if isinstance(value, dict):
        return {key: _without_outcomes(item, secrets) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [_without_outcomes(item, secrets) for item in value]
    return value
