"""How a recorded reply is found again: by a digest of all that was said before it.

That includes our own words, such as how a tool's failure is put. When a release changes those, the
digests of a parked run no longer match, so its replies are found by their order instead.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from handoffs.ledger.history import StepLog
from handoffs.runtime.branches import Branch
from handoffs.runtime.step_ids import next_id
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call, Target

# Raise this with any change to what `prompts` or the adapters put into a conversation.
WORDING = 2


class ReplyKey(NamedTuple):
    conversation: str
    has_our_words: bool  # the conversation holds more than its task
    turn: int | None = None


def call_for(caller: Branch, target: Target[Any], key: ReplyKey) -> Call:
    """The input of the model step that answers this conversation."""
    step, secrets = caller.step, caller.step.run.secrets
    turn = {} if key.turn is None else {"turn": key.turn}
    call = Call(
        target.name, {**turn, "conversation": key.conversation, "wording": WORDING}, secrets
    )
    if step.log is None or next_id(caller, target, call) in step.unreached:
        return call
    earlier = [
        Call(target.name, inputs, secrets)
        for log in step.unreached.values()
        if (inputs := _earlier_wording(log)) and inputs.get("turn") == key.turn
    ]
    ours = [each for each in earlier if next_id(caller, target, each) in step.unreached]
    for each in ours:
        if each.plain["conversation"] == key.conversation:
            return each
    if ours and key.has_our_words:
        log = step.unreached[next_id(caller, target, ours[0])]
        if _follows_a_replay(step, log):
            return ours[0]
    return call


def replays_earlier_release(step: Step) -> bool:
    """Whether a step has yet to replay replies that an earlier release recorded."""
    return any(map(_earlier_wording, step.unreached.values()))


def _earlier_wording(log: StepLog) -> dict[str, Any] | None:
    """The input of a model step, if an earlier release recorded it."""
    if log.start.kind != "model" or not log.start.input:
        return None
    inputs: dict[str, Any] = log.start.input.plain()
    return inputs if inputs.get("wording", 1) < WORDING else None


def _follows_a_replay(step: Step, reply: StepLog) -> bool:
    """Whether all that came before a reply was replayed, so that only our words can differ."""
    assert step.log
    before = [each for each in step.log.children if each.start.tick < reply.start.tick]
    was_read_again = any(each.end is None and each.start.kind == "source" for each in before)
    return not was_read_again and any(
        each.start.kind == "model" and each.id not in step.unreached for each in before
    )
