"""A seeded fault campaign against the real bridge: `make bridge-faults`.

Clients of both eras make writes and re-issue each one on any break. Meanwhile their connections
drop, they cancel, and servers and the bridge are recycled, stopped and killed. The servers log each
write. A seed fixes the choices, though not the timing.

A client that gives up on a request reads on in secret. That shows whether the bridge had already
written the reply in full, which is the one case in which a write with no key may land again.
"""

import argparse
import asyncio
import collections
import contextlib
import dataclasses
import itertools
import json
import random
import re
import signal
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from handoffs import Runtime
from handoffs.bridge import control
from handoffs.core.errors import UsageError
from tests.bridge.support import ERAS, INFO, LEGACY, Bridge, Reply, descendants
from tests.servers import HERE, events

SERVERS = {"old": ["legacy"], "new": ["modern"], "busy": ["legacy", "serial"]}
TOOLS = {
    "*": {"timeout": 2},
    "keyed": {"key": "text"},
    "approved": {"approval": True},
    "checked": {
        "read_back": {"tool": "written", "shows": "text", "absent": "nothing"},
        "settle": 3,
    },
}
TOOLS["checked"]["read_back"]["arguments"] = {"text": "$text"}
KINDS = ("plain", "plain", "plain", "key in _meta", "keyed", "approved", "checked")
CLIENTS = 8
UNANSWERED_S = 90
ROOTS = {"roots": []}
ACKNOWLEDGED = (None, "recorded")


@dataclasses.dataclass
class Write:
    text: str
    kind: str
    params: dict
    state: str | None = "unsent"
    unread: int = 0  # results that were written in full, after the client had given up
    landed_when_denied: int = 0

    @property
    def has_key(self):
        return self.kind.startswith("key")


class Exchange:
    """One request on a connection of its own."""

    def __init__(self, client, message, on_request=None):
        self._writer = None
        self.reply = asyncio.create_task(self._make(client, message, on_request))

    async def _make(self, client, message, on_request):
        """None if it broke. HTTP/1.0 has no chunks to undo."""
        url, body = urlsplit(client.url), json.dumps(message)
        headers = client.headers(message) | {"Host": url.netloc, "Content-Length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        with contextlib.suppress(OSError, ValueError, asyncio.IncompleteReadError):
            reader, self._writer = await asyncio.open_connection(url.hostname, url.port)
            with contextlib.closing(self._writer):
                self._writer.write(f"POST {url.path} HTTP/1.0\r\n{head}\r\n{body}".encode())
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
                async for line in reader:
                    if line.startswith((b"{", b"data:")):
                        heard = json.loads(line.removeprefix(b"data:"))
                        if "method" not in heard:
                            given = dict(each.split(": ", 1) for each in lines)
                            return Reply(int(first.split()[1]), given, [heard])
                        if "id" in heard:
                            await on_request(heard)
        return None

    def drop(self):
        if self._writer is None:
            self.reply.cancel()
        elif not self.reply.done():
            with contextlib.suppress(OSError):
                self._writer.write_eof()


class Host:
    """It keeps its MCP session until it feels like a new one, and closes only some of them."""

    def __init__(self, campaign, number):
        self.campaign, self.random = campaign, random.Random(f"{campaign.seed} {number}")
        self.name, self.era = f"host-{number % 3}", ERAS[number % 2]
        self.server = list(SERVERS)[number // 2 % len(SERVERS)]
        self._session, self._ids = None, itertools.count(1)

    async def work(self, number):
        chance, campaign = self.random, self.campaign
        while time.monotonic() < campaign.until:
            text, kind = f"w{number}-{len(campaign.writes)}.", chance.choice(KINDS)
            arguments = {
                "text": text,
                "before": chance.random() / 20,
                "after": chance.random() / 20,
            }
            if chance.random() < 0.01:
                arguments["after"] = 2.5  # past the time-out
            if chance.random() < 0.2 and self.server == "new":
                arguments["rounds"] = 1
            params = {"name": kind if kind in TOOLS else "plain", "arguments": arguments}
            if kind == "key in _meta":
                params["_meta"] = {"handoffs/key": text}
            campaign.writes.append((self, write := Write(text, kind, params)))
            await self.see_through(write, is_calm=False)

    async def see_through(self, write, is_calm):
        """Until it is acknowledged, or has twice been called potentially executed."""
        campaign, params, doubts = self.campaign, write.params, 0
        async with asyncio.timeout(UNANSWERED_S):
            while write.state not in ACKNOWLEDGED and doubts < 2:
                reply = await self._attempt(write, params, is_calm)
                if reply is None or "error" in reply.messages[-1]:
                    await asyncio.sleep(self.random.random() / 10)
                    continue
                if asked := reply.result.get("inputRequests"):
                    params = write.params | {"requestState": reply.result["requestState"]}
                    params["inputResponses"] = dict.fromkeys(asked, ROOTS)
                    continue
                write.state, params = reply.state, write.params
                campaign.counts[f"told {reply.state or 'the result'}"] += 1
                if reply.state == "needs_approval":
                    await campaign.ledger.approve(re.search(r"approve (\w+)", reply.text)[1])
                elif reply.state == "potentially_executed":
                    doubts += 1
                elif reply.state not in ACKNOWLEDGED:
                    write.landed_when_denied = campaign.landed()[write.text]
                    await asyncio.sleep(0.05)
                elif reply.state is None and reply.text != write.text:
                    campaign.faults.append(f"{write} got {reply.text!r}")

    async def _attempt(self, write, params, is_calm):
        chance, counts = self.random, self.campaign.counts
        bridge = chance.choice(self.campaign.bridges[: 1 if self.era == LEGACY else None])
        client = bridge.client(self.era, self.server, host=self.name, capabilities={"roots": {}})
        if self.era == LEGACY and not await self._enter_session(client):
            return None

        async def answer(request):
            await Exchange(client, {"jsonrpc": "2.0", "id": request["id"], "result": ROOTS}).reply

        id = next(self._ids)
        exchange = Exchange(client, client.message("tools/call", params, id), answer)
        patience_s = None if is_calm or chance.random() > 0.25 else chance.random() / 8
        await asyncio.wait([exchange.reply], timeout=patience_s)
        if exchange.reply.done():
            return exchange.reply.result()
        self.campaign.secret_readers.append(asyncio.create_task(_read_on(exchange, write)))
        if self.era == LEGACY and chance.random() < 0.3:
            counts["cancels"] += 1
            cancel = client.message("notifications/cancelled", {"requestId": id})
            await Exchange(client, cancel).reply
        else:
            counts["dropped connections"] += 1
        exchange.drop()
        if self.era == LEGACY and chance.random() < 0.15:
            counts["retries in a new session"] += 1
            self._session = None
            if chance.random() < 0.5:
                with contextlib.suppress(Exception):  # the bridge may be down
                    async with client:
                        await client.end_session()
        return None

    async def _enter_session(self, client):
        if self._session is None:
            hello = {"protocolVersion": LEGACY, "capabilities": {"roots": {}}, "clientInfo": INFO}
            reply = await Exchange(client, client.message("initialize", hello)).reply
            self._session = reply and reply.headers.get("Mcp-Session-Id")
        client.session = self._session
        return self._session is not None


async def _read_on(exchange, write):
    reply = await exchange.reply
    if reply and "content" in reply.messages[-1].get("result", {}):
        write.unread += reply.state in ACKNOWLEDGED


class Campaign:
    def __init__(self, seed, folder, bridges, ledger, seconds):
        self.seed, self.folder, self.bridges, self.ledger = seed, folder, bridges, ledger
        self.until = time.monotonic() + seconds
        self.writes, self.faults, self.secret_readers = [], [], []
        self.counts = collections.Counter()

    def landed(self):
        return collections.Counter(events(self.folder, "write"))

    async def run(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self._break_things())
            for number in range(CLIENTS):
                group.create_task(Host(self, number).work(number))
        await asyncio.gather(*self.secret_readers, return_exceptions=True)
        await self._calm()
        await asyncio.gather(*(host.see_through(it, is_calm=True) for host, it in self.writes))
        await self._calm()
        await self._judge()

    async def _break_things(self):
        chance = random.Random(self.seed)
        while time.monotonic() < self.until:
            await asyncio.sleep(chance.expovariate(1.5))
            bridge, luck = chance.choice(self.bridges), chance.random()
            if luck < 0.5:
                started = set(map(int, events(self.folder, "start")))
                if servers := [it for it in descendants(bridge.process.pid) if it.pid in started]:
                    self.counts["server crashes"] += 1
                    with contextlib.suppress(psutil.NoSuchProcess):
                        chance.choice(servers).kill()
            elif luck < 0.8:
                self.counts["recycles"] += 1
                with contextlib.suppress(UsageError):
                    await control.recycle(bridge.home, chance.choice(list(SERVERS)))
            else:
                number = signal.SIGKILL if luck < 0.96 else signal.SIGTERM
                self.counts[f"{number.name} to the bridge"] += 1
                await asyncio.to_thread(bridge.signal, number)
                await asyncio.to_thread(bridge.start)

    async def _calm(self):
        async with asyncio.timeout(UNANSWERED_S):
            while await self._is_busy():
                await asyncio.sleep(0.2)

    async def _is_busy(self):
        statuses = [await control.status(each.home) for each in self.bridges]
        in_flight = sum(server.in_flight for each in statuses for server in each.servers)
        return in_flight or await self.ledger.runs("running")

    async def _judge(self):
        landed, counts = self.landed(), self.counts
        inbox = {it.arguments["text"] for it in await self.ledger.inbox() if it.kind == "unknown"}
        for _, write in self.writes:
            times, excused = landed[write.text], 0 if write.has_key else write.unread
            keyed = "with a key" if write.has_key else "with no key"
            counts[f"writes {keyed}"] += 1
            counts[f"writes {keyed} whose result went unread"] += write.unread > 0
            counts[f"writes {keyed} that landed twice"] += times > 1
            counts["writes left in doubt"] += write.state not in ACKNOWLEDGED
            checks = {
                f"landed {times} times": times > 1 + excused,
                "acknowledged, and never landed": write.state in ACKNOWLEDGED and not times,
                "called not executed, having landed": write.landed_when_denied > write.unread,
                "in doubt, and not in the inbox": write.state not in ACKNOWLEDGED
                and write.text not in inbox,
            }
            self.faults += [f"{what}: {write}" for what, is_so in checks.items() if is_so]
        self.faults += [
            f"a traceback in {it.log}" for it in self.bridges if "Traceback" in it.log.read_text()
        ]


async def one_seed(seed, folder, options):
    with contextlib.ExitStack() as stack:
        location = str(folder / "ledger.db")
        if options.postgres:
            from tests.services.postgres import NO_TABLES, Postgres

            location = stack.enter_context(stack.enter_context(Postgres()).borrowed(NO_TABLES))
        entry = {"command": sys.executable, "cwd": str(folder), "tools": TOOLS, "drain": 3}
        script = ["-IS", str(HERE / "awkward.py")]
        servers = {name: entry | {"args": script + flags} for name, flags in SERVERS.items()}
        bridges = [Bridge(folder / str(number), servers) for number in range(options.bridges)]
        for bridge in bridges:
            bridge.env["HANDOFFS_LEDGER"] = location
            stack.enter_context(bridge)
        async with Runtime(location) as ledger:
            campaign = Campaign(seed, folder, bridges, ledger, options.seconds)
            await campaign.run()
    return campaign


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--seconds", type=float, default=40, help="of faults, for each seed")
    parser.add_argument("--bridges", type=int, default=1, help="on one ledger")
    parser.add_argument("--postgres", action="store_true", help="start a server for the ledger")
    parser.add_argument("--keep", type=Path, help="a folder for each seed's logs and ledger")
    options, counts, faults = parser.parse_args(), collections.Counter(), 0
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)).resolve() / f"seed-{seed}"
            campaign = asyncio.run(one_seed(seed, folder, options))
        print(f"Seed {seed}: {len(campaign.writes)} writes", *campaign.faults, sep="\n  FAULT ")
        counts.update(campaign.counts)
        faults += len(campaign.faults)
    for what, count in [*sorted(counts.items()), ("faults", faults)]:
        print(f"{count:7}  {what}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
