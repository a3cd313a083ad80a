"""The real bridge as a process, and a raw MCP client of either era to talk to it."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import time
import weakref
from typing import NamedTuple

import aiohttp
import psutil

from handoffs import Runtime
from handoffs.bridge import control
from handoffs.bridge.home import Home

LEGACY, MODERN = ERAS = "2025-11-25", "2026-07-28"
HANDOFFS = [sys.executable, "-m", "handoffs"]
INFO = {"name": "raw", "version": "1"}
PATIENCE_S = 30  # not taken from tests.support, whose packages the benchmarks do not install


def descendants(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).children(recursive=True)
    return []


def end(process, orphans=()):
    """Kill a process that we started, with all that it started."""
    if process.poll() is None:
        orphans = [*orphans, *descendants(process.pid)]
    for each in (process, *orphans):
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


class Bridge:
    """`with Bridge(folder, {name: entry})`, or `with Bridge(folder, command)`.

    It runs in `folder`, and its home is `folder`/home. `settings` go beside mcpServers.
    """

    def __init__(self, folder, servers, *, auth=True, **settings):
        self.folder, self.home, self.log = folder, Home(folder / "home"), folder / "bridge.log"
        self.env = {**os.environ, "HANDOFFS_HOME": str(self.home.made(self.home.folder))}
        self.env.pop("HANDOFFS_LEDGER", None)
        self._auth, self._port, self._orphans = auth, 0, []
        if isinstance(servers, dict):
            self.home.config.write_text(json.dumps({"mcpServers": servers, **settings}))
            self._serves = ["--config", str(self.home.config)]
        else:
            self._serves = ["--", *servers]

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, failed=None, *_):
        end(self.process, self._orphans)
        if failed:
            print(f"The bridge's output:\n{self.log.read_text()}", file=sys.stderr)

    def start(self):
        """Start it and wait until it listens. A second start keeps the port."""
        options = ["--port", str(self._port), *([] if self._auth else ["--no-auth"])]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*HANDOFFS, "bridge", "serve", *options, *self._serves],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + PATIENCE_S
        while self._address().get("pid") != self.process.pid:
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, "the bridge never listened"
            time.sleep(0.01)
        self._port = int(self._address()["url"].rpartition(":")[2])

    def _address(self):
        with contextlib.suppress(FileNotFoundError, ValueError):
            return json.loads(self.home.address.read_text())
        return {}

    def signal(self, number):
        """Signal the bridge alone and wait for its exit. Returns the processes that it had."""
        had = descendants(self.process.pid)
        self._orphans += had
        self.process.send_signal(number)
        self.process.wait(PATIENCE_S)
        return had

    def cli(self, *words, code=0):
        """A person's command, with nothing to say where the ledger is."""
        ran = subprocess.run(
            [*HANDOFFS, *words], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert ran.returncode == code, ran.stderr
        return ran.stdout + ran.stderr

    def ledger(self):
        return Runtime(self.home.ledger)

    async def status(self, server="s"):
        return next(it for it in (await control.status(self.home)).servers if it.name == server)

    def url(self, server=None):
        return f"http://127.0.0.1:{self._port}" + (f"/{server}/mcp" if server else "/mcp")

    def client(self, version, server=None, *, host="host", **options):
        token = self.home.token(host) if self._auth else None
        return Client(self.url(server), version, token=token, **options)


class Reply(NamedTuple):
    status: int
    headers: dict
    messages: list  # notifications first, the response last

    @property
    def result(self):
        assert self.messages and "result" in self.messages[-1], self
        return self.messages[-1]["result"]

    @property
    def error(self):
        assert self.messages and "error" in self.messages[-1], self
        return self.messages[-1]["error"]

    @property
    def state(self):
        return self.result.get("_meta", {}).get("handoffs/state")

    @property
    def text(self):
        return "\n".join(block["text"] for block in self.result["content"])


class Client:
    """`async with` it: a legacy one shakes hands, unless it is given a session to continue.

    Leaving closes its connections and leaves its session open. `end_session` closes that.
    """

    def __init__(self, url, version, *, token=None, session=None, capabilities=None):
        self.url, self.version, self.token, self.session = url, version, token, session
        self.capabilities = capabilities or {}
        self._ids = itertools.count(1)
        self._responses = weakref.WeakSet()

    async def __aenter__(self):
        self._http = aiohttp.ClientSession()
        if self.version != MODERN and not self.session:
            hello = {"protocolVersion": self.version, "capabilities": self.capabilities}
            try:
                self.hello = await self.request("initialize", {**hello, "clientInfo": INFO})
                assert self.hello.result
                self.session = self.hello.headers.get("Mcp-Session-Id")
                await self.request("notifications/initialized")
            except BaseException:
                await self._http.close()
                raise
        return self

    async def __aexit__(self, *_):
        await self._http.close()

    async def drop(self):
        """Cut every connection, as a network would. Requests in flight raise ClientError."""
        for response in list(self._responses):  # closing the session alone leaves readers waiting
            response.close()
        cut, self._http = self._http, aiohttp.ClientSession()
        await cut.close()

    async def end_session(self):
        async with self._http.delete(self.url, headers=self.headers({})) as response:
            return response.status

    def message(self, method, params=None, id=None):
        params = params or {}
        if self.version == MODERN:
            envelope = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientInfo": INFO,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            }
            params = {**params, "_meta": envelope | params.get("_meta", {})}
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = next(self._ids) if id is None else id
        return message

    def headers(self, message):
        method, params = message.get("method"), message.get("params", {})
        headers = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "Authorization": self.token and f"Bearer {self.token}",
            "Mcp-Session-Id": self.session,
            "MCP-Protocol-Version": method != "initialize" and self.version,
        }
        if self.version == MODERN:
            headers |= {"Mcp-Method": method, "Mcp-Name": params.get("name") or params.get("uri")}
        return {name: value for name, value in headers.items() if value}

    @contextlib.asynccontextmanager
    async def stream(self, message=None, headers=None):
        """POST a message, or GET with none. Gives the response, and its messages as they come."""
        headers = self.headers(message or {}) | (headers or {})
        verb = "POST" if message else "GET"
        async with self._http.request(verb, self.url, json=message, headers=headers) as response:
            self._responses.add(response)
            yield response, _messages(response)

    async def send(self, message, headers=None):
        async with self.stream(message, headers) as (response, messages):
            return Reply(response.status, response.headers, [each async for each in messages])

    async def request(self, method, params=None, *, id=None, headers=None):
        return await self.send(self.message(method, params, id), headers)

    async def call(self, tool, /, *, id=None, meta=None, **arguments):
        params = {"name": tool, "arguments": arguments, **({"_meta": meta} if meta else {})}
        return await self.request("tools/call", params, id=id)


async def _messages(response):
    if response.content_type == "text/event-stream":
        while line := await response.content.readline(max_line_length=1 << 30):
            if line.startswith(b"data:") and line[5:].strip():
                yield json.loads(line[5:])
    elif response.content_type == "application/json" and (body := await response.read()):
        yield json.loads(body)
