import asyncio
import operator
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, field_validator, model_validator

import handoffs as hf
from tests.support import across_a_park, query, records, until


class Work(BaseModel):
    code: str = ""
    report: str | None = None
    release: str | None = None
    count: int = Field(0, ge=0)
    log: list[str] = []


@hf.source
async def exchange_rate() -> float:
    return 1.25


async def in_a_flow(function):
    outcome = await hf.run(hf.flow(function))
    assert outcome.status == "completed", (outcome, outcome.reason.trace)
    return outcome.value


async def test_a_write_is_validated_and_recorded_with_its_writer():
    @hf.worker
    async def author(state: hf.State) -> int:
        return (await state.apply({"code": "v1", "count": "3"}, state.version)).value

    async def flow():
        state = hf.State(Work)
        assert await author(state) == 1
        assert (state.code, state.count, state.version) == ("v1", 3, 1)
        assert state.versions == {"code": 1, "report": 0, "release": 0, "count": 1, "log": 0}
        assert state.entry("code").writer == "author"
        return state.value

    assert await in_a_flow(flow) == Work(code="v1", count=3)


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        ({"code": "v1", "count": -1}, "greater than or equal to 0"),
        ({"cod": "v1"}, "'cod', which is no key"),
        ({"code": object()}, "valid string"),
        ({"code": hf.Failed()}, "is failed"),
    ],
)
async def test_a_bad_patch_changes_nothing(patch, said):
    async def flow():
        state = hf.State(Work)
        outcome = await state.apply(patch, 0)
        assert (outcome.status, outcome.reason.code) == ("rejected", "invalid_patch")
        assert said in outcome.reason.message
        assert (state.value, state.version) == (Work(), 0)

    await in_a_flow(flow)


async def test_a_secret_is_kept_out_of_the_state(ledger):
    class Login(BaseModel):
        token: SecretStr | None = None

    async def flow():
        return (await hf.State(Login).apply({"token": "hunter2hunter2"}, 0)).reason.message

    assert "secret" in await in_a_flow(flow)
    assert "hunter2" not in str(query(ledger, "SELECT body FROM records"))


async def test_nothing_that_it_hands_out_or_was_given_can_change_it():
    async def flow():
        initial, patch = Work(log=["a"]), {"log": ["a", "b"]}
        state = hf.State(initial)
        initial.log.append("initial")
        assert state.log == ["a"]
        await state.apply(patch, 0)
        for handed in (patch["log"], state.code or state.log, state.value.log):
            handed.append("smuggled")
        state.entry("log").value.append("smuggled")
        with pytest.raises(hf.UsageError, match=r"only through `await state\.apply"):
            state.code = "v1"
        return state.value

    assert await in_a_flow(flow) == Work(log=["a", "b"])


async def test_only_a_key_that_changed_since_conflicts():
    async def flow():
        state = hf.State(Work)
        patches = [{"code": "a"}, {"count": 1}, {"code": "b", "log": ["b"]}]
        outcomes = [await state.apply(patch, 0) for patch in patches]
        assert [each.status for each in outcomes] == ["completed", "completed", "stale"]
        assert "`code` as of version 0" in outcomes[2].reason.message
        return state.value

    assert await in_a_flow(flow) == Work(code="a", count=1)


@pytest.mark.parametrize("merge", [lambda key, old, new: old + new, {"log": operator.add}])
async def test_a_conflict_goes_to_the_merge_function(merge):
    async def flow():
        state = hf.State(Work, merge=merge)
        await asyncio.gather(*(state.apply({"log": [name]}, 0) for name in "abc"))
        return state.log

    assert await in_a_flow(flow) == ["a", "b", "c"]


@pytest.mark.parametrize("merge", [lambda key, old, new: 1 / 0, lambda key, old, new: None])
async def test_a_merge_that_fails_loses_nothing(merge):
    async def flow():
        state = hf.State(Work, merge=merge)
        await state.apply({"report": "a"}, 0)
        outcome = await state.apply({"report": "b"}, 0)
        return outcome.status, outcome.reason.code, state.report

    assert await in_a_flow(flow) == ("rejected", "conflict", "a")


async def test_a_worker_that_swallows_a_lost_write_is_stale():
    @hf.worker
    async def careless(state: hf.State) -> str:
        await state.apply({"code": "mine"}, 0)
        return "saved"

    async def flow():
        state = hf.State(Work)
        await state.apply({"code": "theirs"}, 0)
        return (await hf.handoff(careless, state)).status

    assert await in_a_flow(flow) == "stale"


@pytest.mark.parametrize("writes", [False, True])
async def test_a_result_based_on_a_replaced_version_is_stale(writes):
    has_read, replaced = asyncio.Event(), asyncio.Event()

    @hf.worker
    def fetch(state: hf.State) -> str:
        return state.code

    @hf.worker
    async def tester(state: hf.State) -> str:
        report = f"{await fetch(state)} passes"
        has_read.set()
        await replaced.wait()
        if writes:
            await state.apply({"report": report}, state.version)
        return report

    async def flow():
        state = hf.State(Work(code="v2"))
        testing = asyncio.create_task(hf.handoff(tester, state))
        await has_read.wait()
        await state.apply({"code": "v3"}, 0)
        replaced.set()
        outcome = await testing
        return outcome.status, outcome.reason.code, state.report

    assert await in_a_flow(flow) == ("stale", "stale_version", None)


@hf.worker
async def derive(state: hf.State, source: str, into: str) -> None:
    await state.apply({into: f"from {state[source]}"}, state.version)


async def test_replacing_a_key_makes_all_that_rests_on_it_stale():
    async def flow():
        state = hf.State(Work(code="v2"))
        await derive(state, "code", "report")
        await derive(state, "report", "release")
        await state.apply({"code": "v2", "count": 1}, state.version)
        assert state.stale == set()
        await state.apply({"code": "v3"}, state.version)
        assert state.stale == {"report", "release"}
        await derive(state, "code", "report")
        assert state.stale == {"release"}

    await in_a_flow(flow)


async def test_code_that_answers_a_report_does_not_rest_on_it():
    async def flow():
        state = hf.State(Work)
        for _ in range(3):
            await derive(state, "report", "code")
            assert "code" not in state.stale
            await derive(state, "code", "report")
            assert state.stale == set()
        await derive(state, "report", "code")
        assert state.stale == {"report"}

    await in_a_flow(flow)


async def test_entries_keep_their_evidence_and_an_inference_stays_one():
    @hf.worker(tools=[exchange_rate])
    async def looks(state: hf.State) -> None:
        await state.apply({"code": str(await exchange_rate())}, state.version)

    @hf.worker
    async def guesses() -> str:
        return "1.5"

    @hf.worker
    async def repeats(state: hf.State, key: str) -> str:
        return state[key]

    async def flow():
        state = hf.State(Work)
        await looks(state)
        await state.apply({"report": await hf.handoff(guesses)}, 0)
        await hf.ask("Go on?")
        read, guessed = state.entry("code"), state.entry("report")
        assert ([fact.value for fact in read.evidence], read.inference) == ([1.25], False)
        assert (list(guessed.evidence), guessed.inference) == ([], True)
        assert (await hf.handoff(repeats, state, "code")).evidence == read.evidence
        assert (await hf.handoff(repeats, state, "report")).inference

    outcome = await across_a_park(hf.flow(flow))
    assert outcome.status == "completed", outcome


async def test_a_resumed_flow_reads_what_it_read_before():
    seen, ran = [], []

    @hf.worker
    async def add(state: hf.State) -> None:
        ran.append(1)
        await state.apply({"count": state.count + 1}, state.version)

    @hf.flow
    async def flow():
        state = hf.State(Work)
        for _ in range(3):
            adding = asyncio.create_task(add(state))
            before = state.count
            await adding
            if seen[3:]:  # a line that was added while the run was parked
                assert state.count
            seen.append((before, state.count))
        await hf.ask("Go on?")
        return state.count

    assert (await across_a_park(flow)).value == 3
    assert seen == [(0, 1), (1, 2), (2, 3)] * 2
    assert len(ran) == 3


KILLED = """
import asyncio, os, pathlib, signal
import handoffs as hf
from pydantic import BaseModel

class Tally(BaseModel):
    count: int = 0

@hf.worker
async def add(state: hf.State, name: int) -> None:
    while (await state.apply({"count": state.count + 1}, state.version)).status != "completed":
        pass
    if state.count >= 4 and not (mark := pathlib.Path("killed")).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)

@hf.flow
async def count():
    state = hf.State(Tally)
    await asyncio.gather(*(add(state, name) for name in range(8)))
    return state.count

print(hf.run_sync(count, id="one").value)
"""


async def test_no_update_is_lost_or_made_twice_across_a_kill(programs):
    first = programs.start(KILLED)
    await until(lambda: first.poll() is not None)
    assert first.returncode == -9
    assert programs.run(KILLED) == "8"


async def test_a_state_made_outside_starts_anew_in_each_run():
    state = hf.State(Work)

    async def flow():
        await state.apply({"count": state.count + 1}, state.version)

    assert state.count == 0
    for _ in range(2):
        await in_a_flow(flow)
        assert state.count == 1


async def test_a_field_named_version_is_the_models_own():
    class Draft(BaseModel):
        version: int = 7

    async def flow():
        state = hf.State(Draft)
        await state.apply({"version": state.version + 1})
        return state.version, state.versions

    assert await in_a_flow(flow) == (8, {"version": 1})


async def test_wrong_uses_are_explained():
    class Required(BaseModel):
        goal: str

    with pytest.raises(hf.UsageError, match="pass an instance"):
        hf.State(Required)
    with pytest.raises(hf.UsageError, match="takes a pydantic model"):
        hf.State({"goal": ""})
    with pytest.raises(hf.UsageError, match="only works inside a run"):
        await hf.State(Work).apply({"count": 1}, 0)
    twins, made = [hf.State(Work), hf.State(Work)], []

    async def confused():
        return [each.count for each in twins]

    async def returns_it():
        made.append(hf.State(Work))
        return made[0]

    async def borrows():
        return made[0].count

    async def guesses_a_version():
        await hf.State(Work).apply({"count": 1}, 5)

    for flow, said in [
        (confused, "`name=`"),
        (returns_it, "Return its `.value`"),
        (borrows, "belongs to run"),
        (guesses_a_version, "no version 5"),
    ]:
        assert said in (await hf.run(hf.flow(flow))).reason.message


async def test_many_reads_in_a_row_take_one_record(ledger):
    async def flow():
        state = hf.State(Work)
        await state.apply({"count": sum(state.count for _ in range(1000))}, state.version)

    await in_a_flow(flow)
    assert [each["keys"] for each in records(ledger, "seen")] == [["count"]]


async def test_a_write_or_read_of_one_key_leaves_the_others_unvalidated():
    validated = []

    class Survey(BaseModel):
        title: str
        rows: Annotated[list[int], AfterValidator(lambda it: validated.append(it) or it)] = []
        seen: int = 0

    async def flow():
        state = hf.State(Survey(title="rows", rows=[1, 2]))
        validated.clear()
        for _ in range(3):
            await state.apply({"seen": state.seen + 1})
        assert not validated
        return state.value

    assert await in_a_flow(flow) == Survey(title="rows", rows=[1, 2], seen=3)


class Span(BaseModel):
    low: int = 0
    high: int = 0


class SpanCheckedWhole(Span):
    @model_validator(mode="after")
    def in_order(self):
        assert self.low <= self.high
        return self


class SpanCheckedFirst(Span):
    @model_validator(mode="before")
    @classmethod
    def in_order(cls, fields):
        assert fields.get("low", 0) <= fields.get("high", 0)
        return fields


class SpanCheckedByField(Span):
    @field_validator("high")
    @classmethod
    def in_order(cls, high, info):
        assert info.data["low"] <= high
        return high


class SpanCheckedLast(Span):
    def model_post_init(self, context):
        assert self.low <= self.high


@pytest.mark.parametrize(
    "model", [SpanCheckedWhole, SpanCheckedFirst, SpanCheckedByField, SpanCheckedLast]
)
async def test_a_rule_about_two_keys_sees_both_when_one_is_written(model):
    async def flow():
        state = hf.State(model(low=5, high=9))
        patches = [{"high": 4}, {"low": 10}, {"low": 7}]
        return [(await state.apply(patch)).status for patch in patches], state.low

    assert await in_a_flow(flow) == (["rejected", "rejected", "completed"], 7)
