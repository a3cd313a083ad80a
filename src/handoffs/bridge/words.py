"""What a model is told when the bridge answers for a tool: the state, then the next step."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from handoffs.bridge.requests import Request, items_of
from handoffs.core.effects import Effect
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import encode
from handoffs.mcp import wire
from handoffs.mcp.wire import Message

STATE = "handoffs/state"
State: TypeAlias = Literal[
    "failed", "not_executed", "needs_approval", "rejected", "potentially_executed", "recorded"
]

_SAME_CALL = "call the tool again with exactly the same arguments"


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _sentence(text: object) -> str:
    return f"{str(text).rstrip('. ')}. " if text else ""


def said(state: State, text: str, is_error: bool = True) -> Message:
    return wire.reply(
        None, {"content": [_text(text)], "isError": is_error, "_meta": {STATE: state}}
    )


def failed(request: Request, error: Exception, is_repeat: bool = False) -> Message:
    """For a request that wrote nothing. A model is sure to see only a tool's own errors."""
    cause = _sentence(error.cause.reason.message if isinstance(error, Stop) else error)
    if is_repeat:  # its host may have re-issued it, and the model takes the two for one
        return potentially_executed(cause, f"Later, {_SAME_CALL} to hear what became of it.")
    if request.method != "tools/call":
        return wire.refusal(None, wire.INTERNAL_ERROR, cause.rstrip())
    return said("failed", f"{cause}This request changed nothing, and can be made again.")


def not_executed(cause: object) -> Message:
    return said("not_executed", f"{_sentence(cause)}The call was not executed. You may repeat it.")


def needs_approval(item: str, option: str) -> Message:
    return said(
        "needs_approval",
        "Not executed yet: this call needs a person's approval. Ask the user to run "
        f"`handoffs approve {item}{option}` or `handoffs deny {item}{option}`, and do not run "
        f"either yourself. Once it is approved, {_SAME_CALL}.",
    )


def potentially_executed(cause: object, next_step: str) -> Message:
    warning = (
        "The call was potentially executed, so it will not be sent again until that is settled"
    )
    return said(
        "potentially_executed",
        f"{_sentence(cause)}{warning}. Do not try it another way. {next_step}",
    )


def to_resolve(effect: Effect, option: str) -> str:
    command = f"handoffs resolve {effect.send_id}"
    return (
        f"Ask the user to check whether it took effect, and to run `{command} --applied{option}` "
        f"or `{command} --not-applied{option}`. Then {_SAME_CALL}."
    )


def to_wait(seconds: float) -> str:
    return f"The bridge is reading it back. In {seconds:g} s, {_SAME_CALL} to hear the result."


def conflict() -> Message:
    return said(
        "rejected",
        "Not executed: this key was already used for a call with other arguments. Use the same "
        "arguments to get its result, or another key for a new call.",
    )


def pruned(ending: str) -> Message:
    return said(
        "recorded",
        f"Not executed now: an identical call ended long ago, and its record has been pruned. "
        f"{ending} To run it now, call it once more.",
    )


def repeat_note(at: str, is_keyed: bool) -> str:
    then = "" if is_keyed else " If you do mean to run it a second time, call it once more."
    return f"[This call was already made at {at}, and was not run again.{then}]"


def recorded(reply: Message, note: str) -> Message:
    """A tool's result, marked as that of an earlier call."""
    if reply.error:
        return reply
    result: dict[str, Any] = wire.fields(wire.with_meta(reply.result, {STATE: "recorded"}))
    result["content"] = [*items_of(result.get("content")), _text(note)]
    return wire.reply(None, result)


def vouched(who: str, value: Any, note: str, needs_structure: bool) -> Message:
    """For a write that is known to have happened, without a reply to give."""
    shown = "" if value is None else value if isinstance(value, str) else encode(value).decode()
    text = f"The call was executed, according to {who}. {_sentence(shown)}{note}"
    # A client rejects a success that lacks the promised structure, and the model would retry.
    return said("recorded", text, is_error=needs_structure)
