"""Code that runs again makes no new write unasked, unless it has come the same way as before."""

import asyncio
import itertools

import pytest
from pydantic import BaseModel, SecretStr

import handoffs as hf
from handoffs.testing import JumpClock, ScriptedModel, tool_call
from tests.runtime.effects.world import Bank, Lost, decide, inbox
from tests.support import across_a_park, on_disk


def recording(log, name, fails=0, **settings):
    """An effect that turns down its first `fails` calls."""
    tries = itertools.count()

    @hf.effect(name=name, **settings)
    async def write(what: str = "") -> None:
        if next(tries) < fails:
            raise hf.NotApplied("busy")
        log.append(f"{name}{what}")

    return write


@pytest.mark.parametrize("verb", ["deny", "approve"])
@pytest.mark.parametrize("undo", ["lock", "unlock"])
async def test_a_write_is_held_if_the_earlier_attempt_may_have_undone_what_is_reused(undo, verb):
    log = []
    lock, migrate, report = (
        recording(log, it, it == "migrate") for it in ("lock", "migrate", "report")
    )
    unlock = lock if undo == "lock" else recording(log, undo)

    @hf.worker(tools=list({lock, migrate, report, unlock}), retries=1)
    async def upgrade():
        await lock()
        try:
            await migrate()
            await report()
        finally:
            await unlock(" off")

    assert (await hf.run(upgrade, id="r")).status == "input_required"
    item = await decide(verb)
    assert 'lock(what="") was made by an earlier attempt, and not again' in item.text
    outcome = await hf.run(upgrade, id="r")
    expected = ("completed", ["migrate", "report"]) if verb == "approve" else ("rejected", [])
    assert (outcome.status, log[2:]) == expected


async def test_the_person_hears_of_a_write_that_may_have_been_for_another_item():
    log, blips = [], [ConnectionError()]
    award, done = recording(log, "award"), recording(log, "done", key=lambda what: what)

    @hf.source
    async def next_purchase() -> str:
        if log and blips:
            raise blips.pop()
        return f"p{len(log) // 2}"

    @hf.worker(tools=[next_purchase, award, done], retries=1)
    async def drain():
        while True:
            purchase = await next_purchase()
            await award()
            await done(purchase)

    await hf.run(drain)
    [item] = await inbox()
    assert 'award(what="") was made by an earlier attempt, and not again' in item.text
    assert log == ["award", "donep0"]


@pytest.mark.parametrize("how", ["gather", "fan_out"])
async def test_a_retry_that_fills_a_gap_among_concurrent_writes_completes_by_itself(how):
    log, refused = [], ["b"]

    @hf.effect
    async def send(to: str) -> None:
        if to in refused:
            raise hf.NotApplied(refused.pop())
        log.append(to)

    @hf.worker(tools=[send], retries=1)
    async def mail():
        if how == "gather":
            outcomes = await asyncio.gather(*(hf.handoff(send, to) for to in "abcd"))
        else:
            outcomes = await hf.fan_out(send, list("abcd"), limit=1)
        assert {each.status for each in outcomes} == {"completed"}

    assert ((await hf.run(mail)).status, sorted(log), await inbox()) == (
        "completed",
        list("abcd"),
        [],
    )


async def test_a_retry_may_skip_a_write_that_came_before_those_it_reuses():
    log = []
    create, upload, notify = (
        recording(log, it, it == "notify") for it in ("create", "upload", "notify")
    )

    @hf.worker(tools=[create, upload, notify], retries=1)
    async def publish():
        if not log:
            await create()
        await upload()
        await notify()

    assert ((await hf.run(publish)).status, log) == ("completed", ["create", "upload", "notify"])


@pytest.mark.parametrize(
    ("second", "max_age", "is_held"),
    [("another-one", None, True), ("another-one", 600, False), ("the-first-one", None, False)],
)
async def test_a_secret_that_is_drawn_anew_does_not_go_into_the_next_write(
    second, max_age, is_held
):
    drawn, stored = [second, second, "the-first-one"], []

    @hf.source(max_age=max_age)
    async def password() -> SecretStr:
        return SecretStr(drawn.pop())

    @hf.effect(context="secret")
    async def store(where: str, secret: SecretStr) -> None:
        stored.append(where)

    @hf.flow
    async def provision():
        secret = await password()
        await store("database", secret)
        await hf.ask("Go on?")
        await store("vault", secret)
        await store("backup", secret)

    outcome = await across_a_park(provision)
    if is_held:
        assert stored == ["database"]
        assert "password now gives another secret" in (await decide("approve")).text
        drawn[:] = ["a-third-one"]
        outcome = await hf.run(provision, id="parked")
    assert (outcome.status, stored) == ("completed", ["database", "vault", "backup"])


class Account(BaseModel):
    name: str
    token: SecretStr | None = None


async def test_a_person_is_not_let_to_put_a_secret_on_record(ledger):
    @hf.effect(settle=0.01)
    async def issue() -> Account:
        raise Lost

    await hf.run(issue, id="r")
    with pytest.raises(hf.UsageError, match="is a secret, which the ledger never stores"):
        await decide("resolve", True, value={"name": "app", "token": "Zq81mmTr0pLx"})
    assert b"Zq81mmTr0pLx" not in on_disk(ledger)
    await decide("resolve", True, value={"name": "app"})
    assert (await hf.run(issue, id="r")).value == Account(name="app")


@pytest.mark.parametrize("goes_on", [False, True])
async def test_a_resolved_write_is_reopened_whatever_its_siblings_did_meanwhile(goes_on):
    bank, has_failed = Bank(Lost), asyncio.Event()

    async def first():
        try:
            await bank.pay("a")
        except hf.NotCompleted:
            has_failed.set()
            if goes_on:
                await hf.now()
            raise

    async def sibling():
        await has_failed.wait()
        await hf.now()

    @hf.flow
    async def both():
        results = await asyncio.gather(first(), sibling(), return_exceptions=True)
        if results[0]:
            raise results[0]

    assert (await hf.run(both, id="r")).status == "unknown"
    await decide("resolve", True, value="seen")
    has_failed.set()
    outcome = await hf.run(both, id="r")
    assert (outcome.status == "completed", bank.paid) == (not goes_on, ["a"])


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("shrinks", [False, True, "a page"])
async def test_an_equal_write_is_held_if_the_list_of_work_has_lost_a_row(shrinks, restart):
    log = []
    credit = recording(log, "credit")

    @hf.source
    async def owed() -> list[str]:
        return ["o1", "o2", "o3" * (shrinks == "a page")][len(log) * bool(shrinks) :][:2]

    @hf.worker(tools=[credit, owed])
    async def settle_up():
        for order in await owed():
            if order in ("o1", "o2"):
                await credit("ann")
            if not failed:
                raise failed.append(ConnectionError()) or failed[0]

    @hf.flow
    async def twice():
        await hf.handoff(settle_up)
        await (hf.ask("Again?") if restart else hf.now())
        await settle_up()

    failed = []
    outcome = await (across_a_park(twice) if restart else hf.run(twice, id="parked"))
    if shrinks:
        assert "may since have read its result" in (await decide("approve")).text
        outcome = await hf.run(twice, id="parked")
    assert (outcome.status, log) == ("completed", ["creditann"] * 2)


async def test_once_an_attempt_has_completed_a_later_handoff_gets_no_old_result():
    log, plans = [], ["write", "skip", "write, then fail"]
    send = recording(log, "send")

    @hf.worker(tools=[send], retries=1, require_tools=False)
    async def sync(account: str):
        if (plan := plans.pop() if plans else "write") != "skip":
            await send()
        if "fail" in plan:
            raise ConnectionError

    @hf.flow
    async def daily():
        await sync("ann")
        await sync("ann")

    assert ((await hf.run(daily)).status, log) == ("input_required", ["send"])


async def test_a_write_that_is_ruled_out_while_a_sibling_waits_is_sent_again():
    bank = Bank(ConnectionError(), approval=lambda order: order == "a")

    @hf.flow
    async def payroll():
        return [each.status for each in await hf.fan_out(bank.pay, ["a", "b"])]

    await hf.run(payroll, id="r")
    await decide("approve", kind="approval")
    await decide("resolve", False, kind="unknown")
    outcome = await hf.run(payroll, id="r")
    assert (outcome.value, sorted(bank.paid)) == (["completed"] * 2, ["a", "b"])


@pytest.mark.parametrize(("verb", "status"), [("deny", "rejected"), ("approve", "completed")])
async def test_a_retry_does_not_complete_unasked_on_a_write_that_may_have_been_undone(verb, status):
    log = []
    deploy, roll_back = recording(log, "deploy"), recording(log, "roll_back")

    @hf.worker(tools=[deploy, roll_back], retries=1)
    async def release():
        await deploy()
        if hf.current().attempt == 1:
            await roll_back()
            raise RuntimeError("unhealthy")

    assert (await hf.run(release, id="r")).reason.code == "retry_diverged"
    assert "That attempt then made roll_back" in (await decide(verb)).text
    assert ((await hf.run(release, id="r")).status, log) == (status, ["deploy", "roll_back"])


@pytest.mark.parametrize(
    ("second", "answer", "paid"),
    [(200, "approve", 2), (200, "resolve", 1), ("200.00", "approve", 2), (263, None, 1)],
)
async def test_an_equal_write_is_held_if_a_reading_has_moved_by_the_first(second, answer, paid):
    bank, readings = Bank(), [second, 300]

    @hf.source
    async def owed():
        return {"cents": readings.pop()}

    @hf.worker(tools=[bank.pay, owed], retries=1)
    async def sweep():
        await owed()
        receipt = await bank.pay("a", 100)
        if hf.current().attempt == 1:
            raise ConnectionError
        return receipt

    outcome = await hf.run(sweep, id="r")
    if answer:
        item = await decide(answer, *[True] * (answer == "resolve"))
        assert f"`handoffs resolve {item.id} --applied` to go on with" in outcome.reason.message
        outcome = await hf.run(sweep, id="r")
    assert (outcome.value, len(bank.paid)) == (f"receipt {paid}", paid)


async def test_a_person_can_say_that_a_reworded_write_is_the_earlier_one():
    bank = Bank()

    @hf.worker(tools=[bank.pay], retries=1)
    async def clerk():
        receipt = await bank.pay(f"try {hf.current().attempt}")
        if hf.current().attempt == 1:
            raise ConnectionError
        await hf.ask("Go on?")
        return receipt

    await hf.run(clerk, id="parked")
    await decide("resolve", True)
    assert ((await across_a_park(clerk)).value, bank.paid) == ("receipt 1", ["try 1"])


@pytest.mark.parametrize("is_fresh", [False, True])
async def test_a_models_write_is_not_sent_unasked_once_a_change_to_its_deps_is_lost(is_fresh):
    given = []

    @hf.source
    async def select(customer: str) -> None:
        hf.current().deps["customer"] = customer

    @hf.effect
    async def coupon() -> None:
        given.append(hf.current().deps["customer"])

    turns = tool_call(select, customer="bob"), tool_call("wait"), tool_call(coupon), "ok"

    @hf.flow
    async def wait() -> str:
        return await hf.ask("Go on?")

    agent = hf.Agent(
        "care", model=ScriptedModel(*turns, by_turn=True), tools=[select, wait, coupon]
    )
    deps = {"customer": "ann"}
    await hf.run(agent, "Give bob a coupon.", id="r", deps=deps)
    await decide("answer", "yes")
    deps = {"customer": "ann"} if is_fresh else deps
    outcome = await hf.run(agent, "Give bob a coupon.", id="r", deps=deps)
    assert (outcome.reason.code, given) == (("diverged", []) if is_fresh else ("ok", ["bob"]))


@pytest.mark.parametrize(
    ("between", "is_held"), [("web", True), ("", True), ("trying again", False)]
)
async def test_an_equal_write_is_held_if_its_caller_may_have_undone_the_first(between, is_held):
    log = []
    create, dns, clean_up = (recording(log, it, it == "dns") for it in ("create", "dns", "clean"))

    @hf.worker(tools=[create, dns])
    async def provision():
        await create("web")
        await dns("web")

    @hf.flow
    async def launch():
        await hf.handoff(provision)
        await clean_up(between)
        await provision()

    outcome = await hf.run(launch, id="r")
    if is_held:
        assert f'clean(what="{between}") may since have undone it' in (await decide("approve")).text
        outcome = await hf.run(launch, id="r")
    assert (outcome.status, log.count("createweb")) == ("completed", 1 + is_held)


@pytest.mark.parametrize("fails_in", ["dump", "store"])
async def test_a_write_on_what_a_retry_read_between_two_reused_writes_is_held(fails_in):
    log = []
    freeze, thaw, store = (recording(log, it, it == fails_in) for it in ("freeze", "thaw", "store"))

    @hf.source
    async def dump(attempt: int) -> str:
        if (fails_in, attempt) == ("dump", 1):
            raise ConnectionError
        return "data"

    @hf.worker(tools=[freeze, thaw, store, dump], retries=1)
    async def back_up():
        await freeze()
        try:
            data = await dump(hf.current().attempt if fails_in == "dump" else 0)
        finally:
            await thaw()
        await store(data)

    outcome = await hf.run(back_up)
    assert ("and this one has read since" in outcome.reason.message) == (fails_in == "dump")
    assert ("storedata" in log) == (fails_in == "store")


async def test_an_equal_write_is_held_if_the_retry_has_first_made_another_kind():
    log = []
    delete, create, dns = (recording(log, it, it == "dns") for it in ("delete", "create", "dns"))

    @hf.worker(tools=[delete, create, dns], retries=1)
    async def provision():
        if log:
            await delete("vm-0")
        await create()
        await dns()

    await hf.run(provision, id="r")
    assert 'delete(what="vm-0") may since have undone it' in (await decide("approve")).text
    assert (await hf.run(provision, id="r")).status == "completed"
    assert log == ["create", "deletevm-0", "create", "dns"]


@pytest.mark.parametrize(
    ("second_file", "pause_s", "status"),
    [("a", 5, "completed"), ("b", 5, "input_required"), ("a", 86400, "input_required")],
)
async def test_another_factorys_worker_or_the_next_day_is_no_retry(second_file, pause_s, status):
    log, clock, faults = [], JumpClock(), [ConnectionError()]
    meter = recording(log, "meter")

    def worker_for(file):
        @hf.worker(tools=[meter])
        async def convert():
            await meter()
            if faults:
                raise faults.pop()
            return file

        return convert

    @hf.flow
    async def batch():
        await hf.handoff(worker_for("a"))
        asyncio.get_running_loop().call_later(0.1, clock.jump, pause_s)
        await hf.sleep(pause_s)
        await worker_for(second_file)()

    assert ((await hf.run(batch, clock=clock)).status, log) == (status, ["meter"])
