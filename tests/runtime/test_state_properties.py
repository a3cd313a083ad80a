"""Seeded schedules of concurrent writers, interrupted at any point and resumed."""

import asyncio
import contextlib
import graphlib
import itertools

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import handoffs as hf
from handoffs.core.deltas import delta, patched
from handoffs.core.payloads import encode
from handoffs.core.versions import Basis, Versions

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
ids = itertools.count()
KEYS = ("a", "b", "c")


class Logs(BaseModel):
    a: list[str] = []
    b: list[str] = []
    c: list[str] = []


move = st.tuples(st.sampled_from(KEYS), st.integers(0, 12))
scripts = st.lists(st.lists(move, min_size=1, max_size=3), min_size=2, max_size=4)


@settings(seeded, max_examples=40)
@given(scripts, st.integers(1, 25), st.booleans(), st.booleans())
def test_no_lost_update_read_your_writes_and_monotonic_reads(scripts, stop_at, merges, as_workers):
    interrupt, tries, reads = asyncio.Event(), itertools.count(1), {}

    async def write(state: hf.State, writer: int, script: list) -> None:
        seen = dict.fromkeys(KEYS, 0)
        for place, (key, pause) in enumerate(script):
            name = f"{writer}.{place}"
            while True:
                version, log = state.version, state[key]
                assert len(log) >= seen[key], "a read went back in time"
                seen[key] = len(log)
                for _ in range(pause):
                    await asyncio.sleep(0)
                if next(tries) == stop_at:
                    interrupt.set()
                outcome = await state.apply({key: [*log, name]}, version)
                # Once a write is recorded, the read behind it is the same in every execution.
                assert reads.setdefault(outcome.id, log) == log
                if outcome.status == "completed":
                    break
                assert outcome.status == "stale" and not merges
            assert name in state[key], "a writer did not see its own write"

    async def one_by_one(state, writer, script):
        for place, each in enumerate(script):
            outcome = await hf.handoff(worker, state, f"{writer}-{place}", [each])
            assert outcome.status in ("completed", "stale"), outcome
            assert f"{writer}-{place}.0" in state[each[0]], "a child's write was not seen"

    worker = hf.worker(write)

    @hf.flow
    async def flow():
        union = {key: lambda old, new: list(dict.fromkeys(old + new)) for key in KEYS}
        state = hf.State(Logs, merge=union if merges else None)
        each = one_by_one if as_workers else write
        await asyncio.gather(*(each(state, n, script) for n, script in enumerate(scripts)))
        return state.value

    async def interrupted_then_resumed(id):
        first = asyncio.create_task(hf.run(flow, id=id))
        first.add_done_callback(lambda _: interrupt.set())
        await interrupt.wait()
        first.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await first
        return await hf.run(flow, id=id)

    outcome = asyncio.run(interrupted_then_resumed(f"run-{next(ids)}"))
    assert outcome.status == "completed", (outcome, outcome.reason.trace)
    for key in KEYS:
        written = [
            f"{writer}-{place}.0" if as_workers else f"{writer}.{place}"
            for writer, script in enumerate(scripts)
            for place, (into, _) in enumerate(script)
            if into == key
        ]
        assert sorted(getattr(outcome.value, key)) == sorted(written)


text = st.text("ab", max_size=3).map(lambda short: short * 20)
plain = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 0, False]) | text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)


@settings(seeded, max_examples=200)
@given(plain, plain)
def test_a_delta_gives_back_exactly_the_new_value(old, new):
    before = encode(old)
    for was, now in ((old, new), ([old, new, old], [old, old]), ({"a": old}, {"a": new, "b": 1})):
        assert encode(patched(was, delta(was, now))) == encode(now)
    assert encode(old) == before


keys = st.sampled_from("abcde")


@settings(seeded, max_examples=200)
@given(st.lists(st.tuples(keys, st.sets(keys), st.booleans()), max_size=12))
def test_no_visible_entry_rests_on_a_replaced_or_stale_one(writes):
    versions, stale_then = Versions(), [frozenset()]
    versions.add({key: ["set", 0] for key in "abcde"}, {})
    for key, read, tentative in writes:
        grounds = read - versions.feedback([key]) - versions.stale()
        unwritten = tuple(each for each in grounds if versions.revision(each).version == 0)
        basis = Basis(dict.fromkeys(grounds, versions.latest), unwritten if tentative else ())
        versions.add({key: ["set", versions.latest + 1]}, {key: basis})
        stale_then.append(versions.stale())
        assert key not in versions.stale()
        rests_on = {each: versions.revision(each).basis.rests_on for each in "abcde"}
        graphlib.TopologicalSorter(rests_on).prepare()  # raises on a circle
        for each, seen in rests_on.items():
            shaken = versions.replaced(seen) or versions.stale() & seen.keys()
            assert bool(shaken) == (each in versions.stale())
    assert [versions.stale(version) for version in range(len(writes) + 1)] == stale_then
