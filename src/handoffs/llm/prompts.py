"""What a model is told: its task, and how each of its tool calls ended."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from handoffs.core.artifacts import as_text
from handoffs.core.effects import APPLIED, Effect
from handoffs.core.outcomes import BaseOutcome, Completed, Outcome, Partial, Status
from handoffs.core.packing import Packed
from handoffs.core.payloads import digest, encode, explain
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
_WHAT_NOW_FOR_A_WRITE = {
    "denied": "Say that it was denied.",
    "conflict": "Do not work around the key. Say what was already done under it.",
    "nothing_to_undo": "Do not say that it was undone.",
    "evidence_changed": "Do not say that it was done.",
    "not_applied": "Correct the call, or say that it was not done.",
    "undelivered": "Make the same call again, or say that it was not done.",
    "effect_unknown": "Do not try it another way. Say that you do not know whether it was done.",
    "earlier_unknown": "Say that it was not done.",
}
# Settling a write is for a person. A model with a shell must not be handed the command.
_RESOLVE_COMMAND = re.compile(r": find out, then run `handoffs resolve .*? --not-applied`")
_WRITES_NAMED = 20
_NAME_CHARS = 64


def tool_names(names: Iterable[str]) -> dict[str, str]:
    """For each tool, a name that every provider takes and that no other of these tools has."""
    # Google's starts with no digit or dash.
    valid = {it: re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", it)[:_NAME_CHARS] for it in names}
    uses = Counter(valid.values())
    for name, shown in valid.items():
        if uses[shown] > 1 and shown != name:
            # The end of a long name is what tells it from its neighbours.
            whole = re.sub(r"[^A-Za-z0-9_-]", "_", name)
            short = shown if len(whole) <= 56 else f"{shown[:30]}__{whole[-24:]}"
            valid[name] = f"{short}_{digest(name.encode(errors='replace'), 3)}"
    return valid


def tell_outcome(outcome: Outcome[Any], secrets: Secrets, handle: str | None = None) -> str:
    """A tool's outcome, in words that a model can act on. `handle` stands for its result."""
    if isinstance(outcome, Completed):
        value = f"Completed, as {handle}" if handle else _text(outcome.value, secrets)
        reused = [_made_before(each, outcome.run) for each in outcome.effects if each.reused]
        return f"Not done again: {_listed(reused)}.\nResult: {value}" if reused else value
    said = f"Status: {outcome.status}. {_RESOLVE_COMMAND.sub('', outcome.reason.message)}"
    if outcome.reason.code == "definite_error":
        return f"{said} That is its answer, and the same call will get it again."
    if outcome.reason.code == "effect_unknown" and not any(it.lowers for it in outcome.effects):
        return said  # a contained write, which the model may look into and make again
    said = f"{said} {_WHAT_NOW_FOR_A_WRITE.get(outcome.reason.code, _WHAT_NOW[outcome.status])}"
    if made := [each.action for each in outcome.effects if each.state in APPLIED]:
        said += f"\nThese writes were made, so do not make them again: {_listed(made)}"
    if isinstance(outcome, Partial):
        so_far = handle or _text(outcome.so_far, secrets)
        said += f"\nMissing: {'; '.join(outcome.missing)}\nSo far: {so_far}"
    return said


def _made_before(effect: Effect, run: str) -> str:
    elsewhere = f"by run {effect.run} on {effect.at:%Y-%m-%d at %H:%M} UTC"
    return f"{effect.action} was already made {'in this run' if effect.run == run else elsewhere}"


def _listed(writes: list[str]) -> str:
    rest = f", and {len(writes) - _WRITES_NAMED} more" if len(writes) > _WRITES_NAMED else ""
    return "; ".join(writes[:_WRITES_NAMED]) + rest


def tell_wrong_arguments(error: Exception, secrets: Secrets) -> str:
    problem = secrets.scrub(explain(error))
    return f"Not run: its arguments are wrong ({problem}). Correct them and call it again."


def tell_task(call: Call, secrets: Secrets) -> str:
    """The prompt, then each named input on a line of its own."""
    shown = dict(call.plain)
    if call.outcomes:
        shown = Packed(_without_outcomes(call.inputs, secrets), secrets).plain
    prompt = [as_text(shown.pop("prompt"))] if "prompt" in shown else []
    # As JSON, so that no input can pass for another, or for the prompt.
    named = "\n".join(f"{name}: {encode(value).decode()}" for name, value in shown.items())
    return "\n\n".join(filter(None, [*prompt, named])) or "Begin."


def cut(text: str, limit: int) -> str:
    """A result's beginning and its end, where logs and reports put their verdict."""
    tail = limit // 2
    return (
        f"This result is too long: you see only {limit} of its {len(text)} characters, from its "
        "beginning and its end. Draw no conclusion about the rest. Call the tool again for less.\n"
        f"{text[: limit - tail]}\n[{len(text) - limit} characters cut]\n{text[len(text) - tail :]}"
    )


def _text(value: Any, secrets: Secrets) -> str:
    packed = Packed(value, secrets)
    if packed.outcomes:
        packed = Packed(_without_outcomes(value, secrets), secrets)
    return as_text(packed.plain) or '""'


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
