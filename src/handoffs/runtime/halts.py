"""Halting: a team that cannot go on by itself waits for a person, with the cause."""

from __future__ import annotations

from typing import Any, ClassVar

import msgspec

from handoffs.core.stopping import Halt
from handoffs.ledger.records import StepKind
from handoffs.runtime.branches import Branch
from handoffs.runtime.budgets import EXTENDABLE, extend_budgets
from handoffs.runtime.durable import Note
from handoffs.runtime.steps import Step

# Text that opens with a brace is a patch, or a slip in one. It must not pass for guidance.
_GUIDANCE = {"type": "string", "pattern": r"^\s*[^\s{]"}


class _Halt(Note):
    kind: ClassVar[StepKind] = "question"


class Decision(msgspec.Struct):
    """How a person let a team go on. One who only extended it gave no `answer`."""

    by: str
    answer: Any = None
    rounds: int | None = None


async def halt(
    caller: Branch, why: Halt, keys: tuple[str, ...], about: Any, choices: int = 0
) -> Decision:
    """Wait for guidance or one of the numbered `choices`, a patch of `keys`, or an extension."""
    patch = {"type": "object", "propertyNames": {"enum": list(keys)}, "minProperties": 1}
    choice = {"enum": list(range(1, choices + 1))}
    schema = {"anyOf": [choice if choices else _GUIDANCE, *[patch] * bool(keys)]}

    async def wait(step: Step) -> Decision:
        text = step.run.secrets.scrub(f"{caller.step.target.name} halted: {why.text}")
        item = await step.run.inbox.request(
            step, "halt", text, cause=why.cause, about=about, schema=schema
        )
        assert item.by
        if item.state == "answered":
            return Decision(item.by, item.answer)
        amounts = {name: item.answer[name] for name in EXTENDABLE if name in item.answer}
        if amounts or why.cause == "budget":
            extend_budgets(caller.step, item.id, **amounts)
        return Decision(item.by, rounds=item.answer.get("rounds"))

    decision: Decision = await _Halt("halt", wait).recorded(caller, cause=why.cause)
    return decision
