"""A write is reused only when it is provably the same, and held when it may be."""

import asyncio
import contextlib
import random
import uuid

import pytest
from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.runtime.effects.world import Bank, Lost, decide, inbox, states, verdict
from tests.support import across_a_park, handed_off


def clerk(bank, *plans, name="clerk"):
    """Each handoff takes the next plan, and pays each of its letters. At `!` it crashes."""
    left, taken = list(plans), {}

    @hf.worker(tools=[bank.pay], name=name)
    async def work(job="job"):
        step = hf.current().step
        taken[step] = taken.get(step) or left.pop(0)
        receipts = []
        for order in taken[step]:
            if order == "!":
                raise RuntimeError("crashed")
            receipts.append(await bank.pay(order))
        return receipts

    return work


def in_turn(*targets):
    @hf.flow
    async def flow():
        return [(await hf.handoff(target)).status for target in targets]

    return flow


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(
    ("plans", "paid"),
    [
        (["a!", "a"], "a"),
        (["aa!", "aaa"], "aaa"),
        (["ab!", "ba"], "ab"),
        (["ab!", "a!", "abc"], "abc"),
        (["aa!", "a!", "!", "aa"], "aa"),
    ],
)
async def test_the_nth_identical_write_of_a_new_attempt_is_the_earlier_nth(plans, paid, by_hand):
    bank = Bank()
    work = clerk(bank, *plans)
    targets = [work] * len(plans) if by_hand else [hf.options(work, retries=3)]
    assert (await hf.run(in_turn(*targets))).value[-1] == "completed"
    assert bank.paid == list(paid)


@pytest.mark.parametrize("seed", range(8))
async def test_however_its_attempts_are_cut_short_a_job_makes_each_write_once(seed):
    chance = random.Random(seed)
    job = "".join(chance.choices("ab", k=6))
    cut_short = [job[: chance.randrange(7)] + "!" for _ in range(4)]
    bank = Bank(*chance.choices([None, Lost], k=6), read_back=True)
    await hf.run(in_turn(*[clerk(bank, *cut_short, job)] * 5))
    assert (bank.paid, await inbox()) == (list(job), [])


async def test_code_that_saw_success_and_calls_again_means_it():
    bank = Bank()
    work = clerk(bank, "a!", "a", "aa")
    await hf.run(in_turn(work, work, work))
    assert bank.paid == list("aaa")


async def test_a_restart_between_two_attempts_changes_nothing():
    bank = Bank()
    work = clerk(bank, "a!", "a")

    @hf.flow
    async def flow():
        await hf.handoff(work)
        await hf.ask("Again?")
        return await work()

    assert ((await across_a_park(flow)).value, bank.paid) == (["receipt 1"], ["a"])


async def test_the_same_call_as_an_unknown_one_is_that_effect():
    bank = Bank(Lost)

    @hf.flow
    async def flow():
        await hf.handoff(hf.options(bank.pay, retries=1), "a")
        await hf.handoff(bank.pay, "a")

    outcome = await hf.run(flow)
    assert (outcome.status, states(outcome), bank.entered) == ("unknown", ["unknown"], 1)
    assert len(await inbox()) == 1


@pytest.mark.parametrize(("verb", "paid"), [("approve", "abc"), ("deny", "a")])
async def test_a_retry_that_words_its_write_differently_waits_for_a_person(verb, paid):
    bank = Bank()
    flow = in_turn(hf.options(clerk(bank, "a!", "bc"), retries=2))
    assert (await hf.run(flow, id="r")).status == "input_required"
    assert 'already made pay(order="a"' in (await decide(verb)).text
    while verb == "approve" and (await hf.run(flow, id="r")).status == "input_required":
        await decide(verb)
    assert ((await hf.run(flow, id="r")).status, bank.paid) == ("completed", list(paid))


@pytest.mark.parametrize("applied", [True, False])
@pytest.mark.parametrize("parked", [True, False])
async def test_a_resolve_releases_the_call_that_an_unknown_one_held(applied, parked):
    bank, busy = Bank(Lost), asyncio.Event()

    @hf.worker
    async def other():
        await busy.wait()

    async def pay_both():
        await hf.handoff(bank.pay, "a")
        await bank.pay("b")
        busy.set()

    @hf.flow
    async def flow():
        await asyncio.gather(pay_both(), *([] if parked else [other()]))

    async with hf.Runtime() as runtime:
        await runtime.start(flow, id="r")
        while len(await runtime.inbox()) < 2:
            await asyncio.sleep(0.005)
        if parked:
            await runtime.outcome("r")
        assert bank.paid == ["a"]
        await runtime.resolve((await inbox("unknown"))[0].id, applied)
        assert (await runtime.outcome("r")).status == "completed"
    assert (bank.paid, await inbox()) == (["a", "b"], [])


async def test_a_late_reply_releases_the_call_that_its_effect_held():
    bank, held = Bank(release := asyncio.Event()), asyncio.Event()

    @hf.worker
    async def busy():
        await held.wait()
        release.set()
        while len(bank.paid) < 2:
            await asyncio.sleep(0.005)

    async def pay_both():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(bank.pay("a"), 0.2)
        await bank.pay("b")

    @hf.flow(on_wait=lambda item: loop.call_soon_threadsafe(held.set), timeout=3)
    async def flow():
        await asyncio.gather(pay_both(), busy())

    loop = asyncio.get_running_loop()
    assert ((await hf.run(flow)).status, bank.paid) == ("completed", ["a", "b"])


async def test_an_unknown_write_holds_no_other_effect():
    bank, mail = Bank(Lost), Bank(name="mail")

    @hf.flow
    async def flow():
        await hf.handoff(bank.pay, "a")
        await mail.pay("b")

    assert ((await hf.run(flow)).status, mail.paid) == ("unknown", ["b"])


async def test_task_tells_jobs_apart():
    bank = Bank()
    work = clerk(bank, "a!", "ba", "a")
    await hf.run(in_turn(*(hf.options(work, task=task) for task in (1, 2, 1))))
    assert (bank.paid, await inbox()) == (list("aba"), [])


def with_inputs(*calls):
    @hf.flow
    async def flow():
        return [(await hf.handoff(target, *inputs)).status for target, *inputs in calls]

    return flow


@pytest.mark.parametrize(
    ("name", "job", "plan", "is_held"),
    [
        ("clerk", "other job", "b", False),
        ("other", "other job", "b", False),
        ("clerk", "other job", "a", True),  # another order may need the same write, or may not
        ("other", "job", "a", True),  # a fallback
        ("other", "job", "b", True),  # a fallback that words it otherwise
    ],
)
async def test_another_worker_or_input_never_gets_the_earlier_result(name, job, plan, is_held):
    bank = Bank()
    first = clerk(bank, "a!", plan)
    second = first if name == "clerk" else clerk(bank, plan, name=name)
    flow = with_inputs((first, "job"), (second, job))
    if is_held:
        assert ((await hf.run(flow, id="r")).status, bank.paid) == ("input_required", ["a"])
        await decide("approve")
    assert ((await hf.run(flow, id="r")).value[-1], bank.paid) == ("completed", ["a", plan])


async def test_one_yes_lets_the_rest_of_a_loop_go_on():
    bank = Bank()
    work = clerk(bank, "a!", "a", "a", "a")
    flow = with_inputs(*((work, order) for order in "ABCD"))
    await hf.run(flow, id="r")
    await decide("approve")
    assert ((await hf.run(flow, id="r")).status, bank.paid) == ("completed", list("aaaa"))


@pytest.mark.parametrize("restart", [False, True])
async def test_a_write_for_another_item_of_a_retried_job_is_not_the_earlier_one(restart):
    bank, orders = Bank(), ["A", "B"]

    @hf.worker(tools=[bank.pay])
    async def pack(order):
        await bank.pay("box")

    @hf.worker
    async def batch():
        await pack(orders[0])
        assert orders.pop(0) == "B"

    @hf.flow
    async def flow():
        await hf.handoff(batch)
        if restart:
            await hf.ask("Again?")
        await batch()

    outcome = await (across_a_park if restart else hf.run)(flow)
    assert (outcome.status, bank.paid) == ("input_required", ["box"])


@pytest.mark.parametrize(("order", "status"), [("A", "input_required"), ("B", "completed")])
async def test_an_agents_prompt_is_wording_and_its_other_inputs_name_its_work(order, status):
    bank = Bank()
    script = [
        tool_call(bank.pay, order="first"),
        RuntimeError(),
        tool_call(bank.pay, order="second"),
    ]
    agent = hf.Agent("clerk", model=ScriptedModel(*script, "Paid."), tools=[bank.pay])

    @hf.flow
    async def flow():
        await hf.handoff(agent, "Pay.", order="A")
        await hf.handoff(agent, "That failed. Pay it now.", order=order, hint="Be careful.")

    assert (await hf.run(flow)).status == status


async def test_a_retry_with_a_fresh_key_is_held():
    bank = Bank(key=lambda order: order)
    work = hf.options(clerk(bank, "a!", "b"), retries=1)
    assert ((await hf.run(in_turn(work))).status, bank.paid) == ("input_required", ["a"])


@pytest.mark.parametrize(
    ("orders", "sent"),
    [(["order 1", "order 2"], 2), ([str(uuid.UUID(int=n << 100)) for n in (1, 2)], 1)],
)
async def test_after_an_unknown_write_another_key_goes_unless_it_looks_made_up(orders, sent):
    bank = Bank(Lost, key=lambda order: order)
    await hf.run(with_inputs(*((bank.pay, order) for order in orders)))
    assert bank.entered == sent


async def test_a_fallback_worker_with_the_same_task_is_another_attempt():
    bank = Bank()
    workers = clerk(bank, "a!"), clerk(bank, "a", name="fallback")
    await hf.run(in_turn(*(hf.options(work, task="order a") for work in workers)))
    assert bank.paid == ["a"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("wrapped", [0, 1])
async def test_a_flow_around_one_of_the_attempts_hides_nothing(wrapped, restart):
    bank = Bank()
    work = clerk(bank, "a!", "a")

    @hf.flow
    async def around():
        return await work()

    @hf.flow
    async def flow():
        await hf.handoff(around if wrapped == 0 else work)
        if restart:
            await hf.ask("Again?")
        await hf.handoff(around if wrapped == 1 else work)

    await (across_a_park if restart else hf.run)(flow)
    assert bank.paid == ["a"]


@pytest.mark.parametrize("how", ["fan_out", "gather", "branches"])
@pytest.mark.parametrize("fault", [None, Lost])
async def test_concurrent_siblings_do_not_hold_each_other(how, fault):
    bank = Bank(fault)

    @hf.worker(tools=[bank.pay])
    async def work(order):
        await asyncio.sleep(0.05 * (order != "a"))
        await bank.pay(order)
        assert order != "a"

    async def branch(order):
        await hf.sleep(0.1 * (order != "a"))
        await hf.handoff(work, order)

    @hf.flow
    async def flow():
        if how == "fan_out":
            await hf.fan_out(work, list("abc"), limit=1)
        else:
            await asyncio.gather(
                *(hf.handoff(work, o) if how == "gather" else branch(o) for o in "abc")
            )

    await hf.run(flow)
    assert (sorted(bank.paid), await inbox("approval")) == (list("abc"), [])


@pytest.mark.parametrize("by_hand", [False, True])
async def test_trying_the_inputs_of_a_fan_out_again_holds_nothing(by_hand):
    bank, tried = Bank(), set()

    @hf.worker(tools=[bank.pay], retries=0 if by_hand else 1)
    async def work(order):
        await bank.pay(order)
        if order not in tried:
            tried.add(order)
            raise RuntimeError("crashed")
        await bank.pay(order.upper())

    @hf.flow
    async def flow():
        for _ in range(1 + by_hand):
            outcomes = await hf.fan_out(work, list("abc"), limit=1)
        return {each.status for each in outcomes}

    outcome = await hf.run(flow)
    assert (outcome.value, sorted(bank.paid)) == ({"completed"}, list("ABCabc"))


@pytest.mark.parametrize(
    ("together", "plans", "status", "paid"),
    [
        (True, ["!", "x!", "x"], "completed", "xx"),  # its sibling's write is not its own
        (True, ["!", "x!", "y"], "completed", "xy"),
        (True, ["y!", "x!", "z"], "input_required", "yx"),  # it rewords its own write
        (False, ["!", "x!", "y"], "completed", "xy"),
        (False, ["!", "x!", "x"], "input_required", "x"),  # the second may have been its retry
    ],
)
async def test_a_repeat_of_a_task_answers_only_for_its_own_job(together, plans, status, paid):
    bank = Bank()
    work = clerk(bank, *plans)

    @hf.flow
    async def flow():
        for jobs in [["a", "b"]] if together else [["a"], ["b"]]:
            await hf.fan_out(work, jobs, limit=1)
        await hf.ask("Again?")
        await work("a")

    assert ((await across_a_park(flow)).status, bank.paid) == (status, list(paid))


@pytest.mark.parametrize("plan", "ab")
async def test_below_a_model_that_delegates_any_worker_may_be_another_attempt(plan):
    bank = Bank()
    first, second = clerk(bank, "a!"), clerk(bank, plan, name="other")
    model = ScriptedModel(tool_call(first, job="Pay."), tool_call(second, job="Settle."), "done")
    outcome = await hf.run(hf.Agent("boss", model=model, tools=[first, second]), "Pay.")
    assert (outcome.status, bank.paid) == ("input_required", ["a"])


async def test_a_contained_write_holds_nothing_and_lowers_nothing_once_stopped():
    shell = Bank(Lost, contained=True)
    script = [tool_call(shell.pay, order=order) for order in "aabaa"]
    agent = hf.Agent("coder", model=ScriptedModel(*script, "done"), tools=[shell.pay])
    assert ((await hf.run(agent, "Code.")).value, shell.paid) == ("done", list("aabaa"))
    assert await inbox() == []


async def test_a_contained_write_is_not_replayed():
    shell = Bank(contained=True)

    @hf.flow
    async def flow():
        await shell.pay("a")
        await hf.ask("Go on?")

    await across_a_park(flow)
    assert shell.paid == ["a"]


def swallowing(bank, orders):
    @hf.worker(tools=[bank.pay])
    async def work():
        for order in orders:
            with contextlib.suppress(hf.NotCompleted):
                await bank.pay(order)

    return work


async def test_a_worker_that_swallows_an_unknown_write_is_unknown():
    assert verdict(await hf.run(swallowing(Bank(Lost), "a"))) == ("unknown", "effect_unknown")


@pytest.mark.parametrize(("orders", "status"), [("ab", "partial"), ("aba", "completed")])
async def test_a_write_that_never_arrived_is_not_made_good_by_another(orders, status):
    bank = Bank(ConnectionRefusedError(), not_applied=ConnectionRefusedError)
    assert (await handed_off(swallowing(bank, orders))).status == status


@pytest.mark.parametrize(("orders", "status"), [("a", "failed"), ("ab", "completed")])
async def test_a_write_that_was_turned_down_is_put_right_by_a_better_one(orders, status):
    bank = Bank(hf.NotApplied("no such card"))
    assert (await handed_off(swallowing(bank, orders))).status == status


def workspace(files):
    @hf.effect(contained=True)
    async def shell(command):
        files.append(command)
        return [each for each in files if each != "test"][-1]

    return shell


@pytest.mark.parametrize("parked", [False, True])
@pytest.mark.parametrize("second", ["good", "broken"])
async def test_a_retry_tests_the_code_that_it_wrote_itself(second, parked):
    shell, ran = workspace(commands := []), ["good", "test", second, "test"]

    @hf.worker(tools=[shell], retries=1)
    async def coder():
        is_first = hf.current().attempt == 1
        await shell("good" if is_first else second)
        if parked and not is_first:
            await hf.ask("Go on?")
        tested = await shell("test")
        assert not is_first
        return tested

    assert ((await (across_a_park if parked else hf.run)(coder)).value, commands) == (second, ran)


@pytest.mark.parametrize("how", ["another worker edits", "the state moves on"])
async def test_a_test_run_is_not_reused_for_a_later_version(how):
    class Code(BaseModel):
        code: str = "v1"

    shell, tries = workspace(commands := ["v1"]), []

    @hf.worker(tools=[shell])
    async def tester(state):
        tries.append(state.code)
        tested = await shell("test")
        if len(tries) == 1:
            assert how == "the state moves on"
            ran.set()
            await replaced.wait()
        return tested

    @hf.flow
    async def flow():
        state = hf.State(Code)
        first = asyncio.create_task(hf.handoff(tester, state))
        if how == "the state moves on":
            await ran.wait()
            commands.append("v2")
            await state.apply({"code": "v2"}, state.version)
            replaced.set()
            assert (await first).status == "stale"
        else:
            assert (await first).status == "failed"
            await shell("v2")
        return await tester(state)

    ran, replaced = asyncio.Event(), asyncio.Event()
    assert (await hf.run(flow)).value == "v2"
