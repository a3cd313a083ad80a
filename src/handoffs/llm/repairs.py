"""Sending an answer back to its model, with what is wrong and, if code knows, what is right."""

from __future__ import annotations

from typing import Any

from handoffs.core.outcomes import decide
from handoffs.runtime.branches import BRANCH, Branch
from handoffs.runtime.durable import Note
from handoffs.runtime.results import Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.workers import Worker

DEFAULT_REPAIRS = 2
CORRECT_IT = "Give your answer again, corrected."  # after what code knows to be right
_REPAIR = "repair"
_REPAIRABLE = ("rejected", "stale")
_FAULTS_TOLD = 10


async def judge(
    worker: Worker[Any], step: Step, conversation: str, result: Any, may_repair: bool
) -> Verdict | str:
    """The verdict that stands, or what the model is told so that it can do better.

    `result` is the answer, or the `Verdict` on one that could not be read. Checks look at the
    world and the clock, so the decision to send an answer back is recorded.
    """
    objection = ""
    if not _was_sent_back(step, conversation):
        is_judged = isinstance(result, Verdict)
        verdict = result if is_judged else await _review(worker, step, conversation, result)
        if not may_repair or not (objection := _objection(verdict, list(worker.tools))):
            return verdict

    async def keep(_: Step) -> str:
        return step.run.secrets.withhold(objection)

    told: str = await Note(_REPAIR, keep).recorded(step.branch, conversation=conversation)
    return told


def _objection(verdict: Verdict, tools: list[str]) -> str:
    """Empty if the answer stands, or if the model can do nothing about its faults."""
    status = decide(verdict.causes)[0]
    faults = [each.reason for each in verdict.causes if each.status in _REPAIRABLE]
    if status not in _REPAIRABLE and not (status == "completed" and verdict.corrections):
        return ""
    if any(each.code == "denied" for each in faults):
        return ""  # sending it back would invite a way around the person's no
    lines = [each.message for each in faults[:_FAULTS_TOLD]]
    if any(each.code == "no_evidence" for each in faults):  # every other fault follows from it
        which = tools[0] if len(tools) == 1 else f"the tool that you need ({', '.join(tools)})"
        lines = [
            "You have not used a tool yet, so it rests on nothing. "
            f"Call {which} now, and answer once you have its result."
        ]
    if verdict.corrections:
        lines += [*verdict.corrections[:_FAULTS_TOLD], CORRECT_IT]
    return "\n".join(["Your answer was not accepted.", *lines])


async def _review(worker: Worker[Any], step: Step, conversation: str, value: Any) -> Verdict:
    # In a branch of its own, so that the checks of each answer read the world anew.
    token = BRANCH.set(Branch(step, f" at {conversation}"))
    try:
        return await worker.review(step, value)
    finally:
        BRANCH.reset(token)


def _was_sent_back(step: Step, conversation: str) -> bool:
    earlier = [log.start for log in step.log.children if log.end] if step.log else []
    return any(
        start.input and start.input.plain() == {"conversation": conversation}
        for start in earlier
        if (start.kind, start.name) == (Note.kind, _REPAIR)
    )
