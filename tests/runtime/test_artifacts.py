"""Artifacts in code: making, passing and opening them."""

import pytest
from pydantic import BaseModel, SecretStr

import handoffs as hf
from handoffs.testing import JumpClock
from tests.support import across_a_park, query


class Report(BaseModel):
    lines: list[str]


@hf.source(max_age=60)
async def log() -> str:
    return "disk full " * 2000


@hf.worker(tools=[log])
async def fetch() -> str:
    return await log()


@hf.worker
def measure(text: hf.Artifact[str]) -> int:
    return len(text.open())


async def test_an_artifact_is_immutable_and_its_versions_go_on_after_a_resume():
    @hf.flow
    async def drafts():
        first = await hf.artifact("report", Report(lines=["a"]))
        first.open().lines.append("changed")
        await hf.ask("Go on?")
        second = await hf.artifact("report", {"lines": ["b"]}, schema=Report)
        assert first.open() == Report(lines=["a"])
        return [first, second, await hf.artifact("other", 1)]

    handles = (await across_a_park(drafts)).value
    assert [(each.name, each.version) for each in handles] == [
        ("report", 1),
        ("report", 2),
        ("other", 1),
    ]
    assert handles[0].schema["required"] == ["lines"]
    with pytest.raises(hf.UsageError, match=r"runtime\.open"):
        handles[1].open()
    async with hf.Runtime() as runtime:
        assert await runtime.open(handles[1]) == Report(lines=["b"])


async def test_content_is_stored_once_and_opening_brings_the_old_facts_and_no_new_one(ledger):
    clock = JumpClock()

    @hf.flow
    async def passes():
        read = await hf.handoff(fetch)
        fact, guess = await hf.artifact("log", read), await hf.artifact("guess", read.value)
        await hf.ask("Go on?")
        sourced, guessed = await hf.handoff(measure, fact), await hf.handoff(measure, guess)
        assert (sourced.value, sourced.inference, sourced.evidence) == (20000, True, read.evidence)
        assert (guessed.value, guessed.inference, guessed.evidence) == (20000, True, [])
        clock.jump(61)
        return (await hf.handoff(measure, fact)).status

    assert (await across_a_park(passes, clock=clock)).value == "stale"
    assert query(ledger, "SELECT count(*) FROM blobs") == [(1,)]


async def test_a_worker_opens_only_what_it_was_handed_or_made():
    lying_around = []

    class Board(BaseModel):
        notes: hf.Artifact[str] | None = None

    @hf.worker
    async def reaches():
        return lying_around[0].open()

    @hf.worker
    async def passes_on():
        return await hf.handoff(measure, lying_around[0])

    @hf.worker
    async def makes():
        return await hf.artifact("own", "mine")

    @hf.worker
    async def reads_board(board):
        return board.notes.open()

    @hf.flow
    async def team():
        lying_around.append(await hf.artifact("payroll", "private"))
        for worker in (reaches, passes_on):
            refused = await hf.handoff(worker)
            assert refused.status == "failed" and "was not handed" in refused.reason.message
        board = hf.State(Board)
        await board.apply({"notes": await makes()})
        return await reads_board(board)

    assert (await hf.run(team)).value == "mine"


@pytest.mark.parametrize(
    ("name", "value", "schema", "words"),
    [
        ("", 1, None, "cannot name"),
        ("a", {"lines": 1}, Report, "does not fit its schema"),
        ("a", SecretStr("hunter2hunter2"), None, "holds a secret"),
        ("a", object(), None, "cannot be recorded"),
        ("a", hf.Rejected(), None, ""),
    ],
)
async def test_what_cannot_be_an_artifact_is_refused(name, value, schema, words):
    @hf.flow
    async def tries():
        with pytest.raises(hf.HandoffsError, match=words or "rejected"):
            await hf.artifact(name, value, schema)

    assert (await hf.run(tries)).status == "completed"


@hf.worker(tools=[log], cache=True)
async def cached_fetch() -> str:
    return await log()


@hf.flow
async def two_versions() -> list[int]:
    handles = [await hf.artifact("log", await hf.handoff(cached_fetch)) for _ in range(2)]
    return [*(each.version for each in handles), await measure(handles[1])]


def test_a_kill_at_any_point_changes_no_version_and_no_content(crashes):
    assert hf.run_sync(two_versions).value == [1, 2, 20000]
    assert crashes.run_sync(two_versions).status == "completed"
