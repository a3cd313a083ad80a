"""A run sees the context variables of its starter, and of nobody who continues it."""

import asyncio
import contextvars
import decimal

import pytest

import handoffs as hf
from tests.support import answer_all, until

user = contextvars.ContextVar("user", default="nobody")


@hf.worker
def on_a_thread() -> str:
    return user.get()


@hf.flow
async def whose() -> list[str]:
    await hf.ask("Go on?")
    return [user.get(), await on_a_thread()]


def as_user(name, work):
    context = contextvars.copy_context()
    context.run(user.set, name)
    return asyncio.create_task(work, context=context)


async def answered(runtime, run):
    (item,) = [each for each in await runtime.inbox() if each.run == run]
    await runtime.answer(item.id, "yes")


async def test_each_run_keeps_its_starters_context_whoever_answers():
    async with hf.Runtime() as runtime:
        for name in ("ann", "bob"):
            await runtime.outcome(await as_user(name, runtime.start(whose, id=name)))
        await as_user("approver", answered(runtime, "ann"))
        await as_user("elsewhere", answer_all())
        for name in ("ann", "bob"):
            assert (await as_user("watcher", runtime.outcome(name))).value == [name, name]


@pytest.mark.parametrize("way", ["answer", "poll", "outcome", "resume"])
async def test_another_runtime_continues_a_run_with_no_context(way):
    await as_user("starter", hf.run(whose, id="r"))
    if way != "answer":
        await answer_all()
    user.set("opener")
    async with hf.Runtime(flows=[] if way == "resume" else [whose]) as runtime:
        if way == "answer":
            await answered(runtime, "r")
        elif way == "poll":
            await until(lambda: runtime.runs("completed"))
        outcome = await (runtime.resume("r", whose) if way == "resume" else runtime.outcome("r"))
    assert outcome.value == ["nobody", "nobody"]


async def test_a_hook_that_answers_for_another_run_lends_it_nothing():
    await hf.run(whose, id="other")
    told = []

    async def answer_the_other(item):
        told.append(user.get())
        await answered(runtime, "other")

    async with hf.Runtime(flows=[whose], on_wait=answer_the_other) as runtime:
        await runtime.outcome(await as_user("ann", runtime.start(whose)))
        assert (await runtime.outcome("other")).value == ["nobody", "nobody"]
    assert told == ["ann"]


async def test_concurrent_calls_of_run_each_bring_their_own_context():
    names = ["ann", "bob", "cy"]
    await asyncio.gather(*(as_user("first", hf.run(whose, id=name)) for name in names))
    await answer_all()
    outcomes = await asyncio.gather(*(as_user(name, hf.run(whose, id=name)) for name in names))
    assert [each.value for each in outcomes] == [[name, name] for name in names]


async def test_a_run_that_an_effect_starts_has_its_own_id_and_deps():
    @hf.flow
    async def inner():
        return [hf.current().run, hf.current().deps]

    @hf.effect
    async def launch() -> list[str]:
        return (await hf.run(inner, id="inner", deps="its own")).value

    assert (await hf.run(launch, deps="outer")).value == ["inner", "its own"]


async def test_the_programs_decimal_rounding_holds_after_a_takeover():
    @hf.flow
    async def price() -> int:
        await hf.ask("Go on?")
        return int(decimal.Decimal("2.5").quantize(1))

    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        await hf.run(price, id="r")
        async with hf.Runtime(flows=[price]) as runtime:
            with decimal.localcontext(rounding=decimal.ROUND_DOWN):
                await answered(runtime, "r")
                assert (await runtime.outcome("r")).value == 3
