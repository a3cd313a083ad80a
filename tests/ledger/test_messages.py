import pytest
from pydantic import BaseModel

import handoffs as hf


class Board(BaseModel):
    goal: str = ""


@hf.worker(checks=[bool])
async def review(draft: hf.Artifact[str], board, confidence: float) -> str:
    hf.report(confidence=confidence)
    return board.goal and draft.open()


async def test_each_handoff_is_a_task_and_a_reply_and_confidence_decides_nothing():
    @hf.flow
    async def editor():
        board, draft = hf.State(Board), await hf.artifact("draft", "text")
        await hf.handoff(review, draft, board, 1.0)
        await board.apply({"goal": "short"})
        return draft, await hf.artifact("review", await hf.handoff(review, draft, board, 0.0))

    outcome = await hf.run(editor)
    draft, made = outcome.value
    async with hf.Runtime() as runtime:
        task, sure, _, unsure = await runtime.messages(outcome.run)
        with pytest.raises(hf.UsageError):
            await runtime.messages("no such run")

    assert (task.sender, task.receiver, task.artifacts) == ("editor", "review", (draft.id,))
    assert (sure.sender, sure.replies_to, sure.task["confidence"]) == ("review", task.id, 1.0)
    assert (sure.status, sure.confidence, sure.checks[0].result) == ("rejected", 1, "does_not_hold")
    assert (unsure.status, unsure.confidence, unsure.artifacts) == ("completed", 0, (made.id,))
    assert unsure.based_on == {draft.id: 1, "Board.goal": 1}


@pytest.mark.parametrize("confidence", [80, float("nan"), "high"])
async def test_a_confidence_that_is_no_share_is_refused(confidence):
    @hf.worker
    async def boasts():
        hf.report(confidence=confidence)

    assert "from 0 to 1" in (await hf.run(boasts)).reason.message
