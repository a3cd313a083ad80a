"""Equal keys are one key, and a destination is part of what is keyed and approved."""

import dataclasses
import enum
import functools
import itertools
import os
import platform
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import httpx
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

import handoffs as hf
from handoffs.core.equality import normal_form
from handoffs.core.payloads import canonical
from handoffs.core.secrets import Secrets
from tests.runtime.effects.world import Lost, by_order, decide, inbox, states, verdict

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)


class Rank(enum.IntEnum):
    FIRST = 1


class Price(BaseModel):
    amount: Decimal


@pytest.mark.parametrize(
    ("declared", "first", "second"),
    [
        (object, 2, 2.0),
        (object, Decimal("5.0"), Decimal("5.00")),
        (object, Rank.FIRST, True),
        (object, ("a", 0.5), ["a", Decimal("0.50")]),
        (object, {"a": 1, "b": {2, 3}}, {"b": {3.0, 2}, "a": 1}),
        (object, NOON, NOON.astimezone(timezone(timedelta(hours=2)))),
        (Price, Price(amount="1.5"), {"amount": "1.50"}),
        (tuple[int, int], (1, 2), ["1", "2"]),
        (datetime | None, NOON, "2027-01-01T13:00+01:00"),
        (list[str], ["7"], [7]),
    ],
)
async def test_equal_keys_and_arguments_are_one_write(declared, first, second):
    made = []

    @hf.effect(key=lambda order: ("order", order))
    async def put(order: declared) -> None:
        made.append(order)

    @hf.flow
    async def flow(which: int):
        await put([first, second][which])

    outcomes = [await hf.run(flow, which) for which in (0, 1)]
    assert ([each.status for each in outcomes], made) == (["completed"] * 2, [first])


NUMBERS = st.integers(-3, 3).flatmap(
    lambda n: st.sampled_from([n, float(n), Decimal(n), Decimal(f"{n}.00"), n / 2, Decimal(n) / 2])
)
KEYS = st.recursive(NUMBERS | st.sampled_from(["", "1", None]), lambda it: st.tuples(it, it))


@seed(1)
@settings(max_examples=300, database=None)
@given(KEYS, KEYS)
def test_two_keys_have_one_form_exactly_if_they_are_equal(one, other):
    forms = [canonical(normal_form(each, Secrets(b""))) for each in (one, other)]
    assert (forms[0] == forms[1]) == (one == other)


async def test_a_key_does_not_depend_on_which_secrets_a_run_has():
    made = []

    @hf.effect(key=by_order)
    async def begin(order: str) -> None:
        made.append(order)

    for password in ("postgres", "rotated-9f8e"):
        outcome = await hf.run(begin, "upgrade postgres", deps={"password": SecretStr(password)})
        assert outcome.status == "completed"
    assert made == ["upgrade postgres"]


def by_factory(sent):
    def notifier(channel):
        @hf.effect(key=by_order)
        async def notify(order: str) -> None:
            sent.append(channel)

        return notify

    return notifier


def by_opaque_factory(sent):
    return lambda channel: by_factory(sent)([channel])


def by_instance(sent):
    class Channel:
        def __init__(self, name):
            self._name = name

        @hf.effect(key=lambda order: order, context="self")
        async def notify(self, order: str) -> None:
            sent.append(self._name)

    return lambda channel: Channel(channel).notify


def by_bound_method(sent):
    @dataclasses.dataclass
    class Channel:
        name: str

        async def notify(self, order: str) -> None:
            sent.append(self.name)

    return lambda channel: hf.effect(key=by_order)(Channel(channel).notify)


def by_context(sent):
    @hf.effect(key=by_order, context="to")
    async def notify(order: str, to: dict) -> None:
        sent.append(to["channel"])

    return lambda channel: functools.partial(notify, to={"channel": channel})


@pytest.mark.parametrize("make", [by_factory, by_instance, by_bound_method, by_context])
async def test_one_key_for_two_destinations_is_a_conflict(make):
    notifier = make(sent := [])

    @hf.flow
    async def alert(channel: str):
        await notifier(channel)("INC-1")

    chat, again, pager = [await hf.run(alert, each) for each in ("chat", "chat", "pager")]
    assert (chat.status, again.effects[0].reused, sent) == ("completed", True, ["chat"])
    assert verdict(pager) == ("rejected", "conflict") and "with another `" in pager.reason.message


async def test_two_effects_that_nothing_tells_apart_do_not_share_a_key_in_a_run():
    chat, pager = map(by_opaque_factory([]), ("chat", "pager"))

    @hf.flow
    async def alert():
        await chat("INC-1")
        await pager("INC-1")

    assert "its own `name=`" in (await hf.run(alert)).reason.message


async def test_what_a_write_changes_in_its_context_is_no_destination():
    @hf.effect(key=by_order, approval=True, context="db")
    async def pay(order: str, db: dict) -> None:
        db["paid"].append(order)
        db[order] = db["count"] = len(db["paid"])

    @hf.flow
    async def both():
        await hf.fan_out(pay, ["a", "b"])
        await pay("a")

    async with hf.Runtime(deps={"db": (db := {"paid": [], "count": 0})}) as runtime:
        await runtime.outcome(await runtime.start(both, id="r"))
        for item in await runtime.inbox():
            await runtime.approve(item.id)
            outcome = await runtime.outcome("r")
    assert (outcome.status, db["paid"]) == ("completed", ["a", "b"])


async def test_an_approval_is_for_one_destination():
    dropped, target = [], {"db": "staging"}

    @hf.effect(approval=True, context="db")
    async def drop(table: str, db: str) -> None:
        dropped.append(db)

    @hf.flow
    async def tidy():
        await drop("users", db=target["db"])

    await hf.run(tidy, id="r")
    await decide("approve")
    target["db"] = "prod"
    assert ((await hf.run(tidy, id="r")).status, dropped) == ("input_required", [])
    assert "another `db`" in (await decide("approve")).text
    outcome = await hf.run(tidy, id="r")
    assert (outcome.status, dropped) == ("completed", ["prod"])


async def test_a_write_is_not_read_back_in_another_place():
    paid, target = {"north": [], "south": []}, {"account": "north"}

    @hf.effect(context="account", settle=0)
    async def pay(order: str, account: str) -> None:
        paid[account].append(order)
        raise Lost

    @hf.flow
    async def flow():
        await pay("a", account=target["account"])

    assert (await hf.run(flow, id="r")).status == "unknown"
    pay.read_back(lambda order, account: order in paid[account])
    target["account"] = "south"
    assert (states(await hf.run(flow, id="r")), paid["south"]) == (["unknown"], [])
    target["account"] = "north"
    assert (states(await hf.run(flow, id="r")), await inbox()) == (["confirmed"], [])


@pytest.mark.parametrize("is_made_otherwise", [False, True])
async def test_an_approval_that_was_never_used_shows(is_made_otherwise):
    code = {"is_first": True}

    @hf.effect(approval=lambda: code["is_first"])
    async def pay(order: str) -> None:
        pass

    @hf.worker(tools=[pay])
    async def clerk():
        await pay("a")

    @hf.flow
    async def flow():
        if code["is_first"]:
            await pay("a")
        elif is_made_otherwise:
            await clerk()

    await hf.run(flow, id="r")
    await decide("approve", by="ann")
    code["is_first"] = False
    outcome = await hf.run(flow, id="r")
    assert outcome.reason.code == ("ok" if is_made_otherwise else "approval_unused")
    assert outcome.notes == ('ann approved pay(order="a"), and that approval was never used.',)


class WithUrl:
    def __init__(self, region):
        self.base_url, self.calls, self._session = (
            f"{region}.cdn.example",
            0,
            os.urandom(8).hex() + "a1",
        )


class WithPrivateUrl:
    def __init__(self, region):
        self._url = f"https://{region}.cdn.example"


class WithClient:
    def __init__(self, region):
        self._client = httpx.Client(base_url=f"https://{region}.cdn.example")


COUNT = itertools.count()


class Selected:
    def __init__(self):
        self.session = os.urandom(16).hex() + "a1"
        self.worker = f"{platform.node()}-{next(COUNT)}"


def selected(region):
    (client := Selected()).region = region
    return client


def private(region):
    (client := Selected())._region = region
    return client


@pytest.mark.parametrize("client", [WithUrl, WithPrivateUrl, WithClient, selected, private])
async def test_what_a_constructor_makes_of_its_arguments_is_the_destination(client):
    @hf.effect(context="cdn", key=lambda version: version)
    async def publish(version: str, cdn) -> None:
        pass

    outcomes = [await hf.run(publish, "1.2", client(region)) for region in ("eu", "eu", "us")]
    assert [each.reason.code for each in outcomes] == ["ok", "ok", "conflict"]
