"""The refunds service over HTTP: as a process that gets killed, and in-process across hours."""

import asyncio
import contextlib
import importlib
import re
import signal
from datetime import timedelta
from pathlib import Path

import aiohttp
import pytest
from aiohttp.test_utils import TestServer

from handoffs.testing import JumpClock
from tests.support import query, until

FOLDER = Path(__file__).parents[2] / "examples" / "refunds"
TOKEN = "a-token-for-these-tests"
SMALL, LARGE, DISPUTED = 1001, 1002, 1003
WAITING = (202, {"status": "waiting"})
REFUNDED = (200, {"status": "refunded", "refund": {"id": 1, "order_id": LARGE, "cents": 48000}})

SERVICE = f"""
    import os, runpy, signal, sys
    sys.path.insert(0, {str(FOLDER)!r})
    from shop import Shop

    def pay_and_die(*args, pay=Shop.refund, **kwargs):
        if moment == "after paying":
            pay(*args, **kwargs)
        os.kill(os.getpid(), signal.SIGKILL)

    if moment := sys.argv.pop():
        Shop.refund = pay_and_die
    runpy.run_path({str(FOLDER / "service.py")!r}, run_name="__main__")
"""


class Client:
    def __init__(self, url, process=None):
        self.url, self.process = url, process

    async def call(self, method, path, token=None, **body):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with aiohttp.request(method, self.url + path, headers=headers, **body) as reply:
            is_json = reply.content_type == "application/json"
            return reply.status, await (reply.json() if is_json else reply.text())

    async def ask(self, id, order):
        return await self.call("POST", "/refunds", json={"id": id, "order": order})

    async def inbox(self):
        return (await self.call("GET", "/inbox", TOKEN))[1]

    async def decide(self, item, decision="approve", token=TOKEN):
        return await self.call("POST", f"/inbox/{item['id']}/{decision}", token)


@pytest.fixture
def shop(tmp_path):
    return tmp_path / "shop.db"


def refunds(shop):
    return query(shop, "SELECT order_id, cents FROM refunds")


@pytest.fixture
def start(programs, monkeypatch):
    monkeypatch.setenv("REFUNDS_TOKEN", TOKEN)

    def start(dies=""):
        process = programs.start(SERVICE, "--port", 0, dies)
        url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
        assert url, process.stderr.read()
        return Client(url[0], process)

    return start


@pytest.fixture
def serve(shop, monkeypatch):
    """Opens the service in this process, this many hours after the test began."""
    monkeypatch.syspath_prepend(FOLDER)
    service = importlib.import_module("service")

    @contextlib.asynccontextmanager
    async def serve(hours=0):
        clock = JumpClock()
        clock.jump(timedelta(hours=hours))
        async with TestServer(service.create_app(service.Shop(shop), TOKEN, clock=clock)) as server:
            yield Client(f"http://127.0.0.1:{server.port}")

    return serve


async def test_killed_before_the_approval_and_approved_twice_it_pays_once(start, shop):
    first = start()
    assert await first.ask("r1", LARGE) == WAITING
    paged = first.process.stderr.readline()
    first.process.kill()
    assert first.process.wait() == -signal.SIGKILL

    second = start()
    assert await second.ask("r1", LARGE) == WAITING
    [item] = await second.inbox()
    assert item["id"] in paged
    assert item["arguments"] == {"order_id": LARGE, "cents": 48000}
    assert item["evidence"][0]["value"]["status"] == "delivered"
    assert refunds(shop) == []

    assert await asyncio.gather(second.decide(item), second.decide(item)) == [REFUNDED] * 2
    assert await second.decide(item) == REFUNDED
    assert await second.ask("r1", LARGE) == REFUNDED
    assert refunds(shop) == [(LARGE, 48000)]


@pytest.mark.parametrize("moment", ["before paying", "after paying"])
async def test_killed_at_the_write_the_next_process_ends_with_one_refund(start, shop, moment):
    first = start(dies=moment)
    with pytest.raises(aiohttp.ClientError):
        await first.ask("r1", SMALL)
    assert first.process.wait() == -signal.SIGKILL

    _, reply = await start().call("GET", "/refunds/r1")

    assert reply["status"] == "refunded"
    assert refunds(shop) == [(SMALL, 2500)]


async def test_repeated_requests_pay_once(start, shop):
    client = start()

    replies = await asyncio.gather(*(client.ask(f"r{n % 4}", SMALL) for n in range(12)))

    assert replies == replies[:4] * 3
    assert {reply["status"] for _, reply in replies} <= {"refunded", "declined"}
    assert (await client.ask("r0", LARGE))[0] == 409
    assert refunds(shop) == [(SMALL, 2500)]


async def test_an_order_that_changes_just_before_the_approval_is_not_refunded(start, shop):
    client = start()
    await client.ask("r1", LARGE)
    query(shop, "UPDATE orders SET status = 'disputed'")

    reply = await client.decide(*await client.inbox())

    assert reply == (200, {"status": "failed", "reason": "not_applied"})
    assert refunds(shop) == []


async def test_two_approved_requests_for_one_order_pay_once(serve, shop):
    async with serve() as client:
        assert [await client.ask(id, LARGE) for id in ("r1", "r2")] == [WAITING] * 2

    async with serve(hours=5) as client:
        assert [await client.decide(item) for item in await client.inbox()] == [REFUNDED] * 2
    assert refunds(shop) == [(LARGE, 48000)]


async def test_hours_later_a_new_address_does_not_hold_the_refund(serve, shop):
    async with serve() as client:
        await client.ask("r1", LARGE)
    query(shop, "UPDATE orders SET address = '9 New Road'")

    async with serve(hours=5) as client:
        assert await client.decide(*await client.inbox()) == REFUNDED


@pytest.mark.parametrize(
    ("decision", "reply"),
    [
        ("deny", {"status": "rejected", "reason": "denied"}),
        ("approve", {"status": "failed", "reason": "not_applied"}),
    ],
)
async def test_hours_later_a_dispute_goes_back_to_the_approver(serve, shop, decision, reply):
    async with serve() as client:
        await client.ask("r1", LARGE)
    query(shop, "UPDATE orders SET status = 'disputed'")

    async with serve(hours=5) as client:
        [item] = await client.inbox()
        assert await client.decide(item) == WAITING
        assert await client.decide(item) == WAITING  # a double click is no second yes
        [again] = await until(client.inbox)
        assert again["before"][0]["value"]["status"] == "delivered"
        assert again["evidence"][0]["value"]["status"] == "disputed"
        assert await client.decide(again, decision) == (200, reply)
    assert refunds(shop) == []


@pytest.mark.parametrize("token", [None, "wrong", "é" * 23])
async def test_the_inbox_needs_the_token(serve, shop, token):
    async with serve() as client:
        await client.ask("r1", LARGE)
        [item] = await client.inbox()

        assert (await client.call("GET", "/inbox", token))[0] == 401
        assert (await client.decide(item, token=token))[0] == 401
        assert await client.inbox() == [item]
    assert refunds(shop) == []


async def test_bad_requests_get_a_reason(serve, shop):
    async with serve() as client:
        assert (await client.ask("r1", DISPUTED))[1]["reason"] == "Order 1003 is disputed."
        assert (await client.ask("r2", 7))[1]["reason"] == "There is no order 7."
        for id, order in [("a b", SMALL), ("r3\n", SMALL), ("r3", "x"), ("r3", 2**70)]:
            assert (await client.ask(id, order))[0] == 400
        assert (await client.call("POST", "/refunds", data="{}"))[0] == 415
        assert (await client.call("GET", "/refunds/r9"))[0] == 404
        status, reply = await client.decide({"id": "none"})
        assert (status, "has no item" in reply["error"]) == (409, True)
    assert refunds(shop) == []


def test_it_does_not_start_without_a_token(programs, monkeypatch):
    monkeypatch.delenv("REFUNDS_TOKEN", raising=False)

    assert "Set REFUNDS_TOKEN" in programs.start(SERVICE, "--port", 0, "").communicate()[1]
