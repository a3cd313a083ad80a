"""A load generator light enough to share two cores with what it measures."""

import asyncio
import itertools
import time
from urllib.parse import urlsplit

import httptools
import msgspec

from tests.bridge.support import Client

_numbers = itertools.count(1000)


class WrongAnswer(Exception):
    pass


class Caller(asyncio.Protocol):
    """One kept-alive connection of a client, with one call on it at a time."""

    def __init__(self, client: Client, tool: str, times: int = 1) -> None:
        self._times, self._url = times, urlsplit(client.url)
        self._arguments = {"times": times}
        self._message = client.message("tools/call", {"name": tool, "arguments": self._arguments})
        headers = {"Host": self._url.netloc, **client.headers(self._message)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._head = f"POST {self._url.path} HTTP/1.1\r\n{lines}".encode()
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[bytes] = asyncio.Future()
        self._parts: list[bytes] = []

    async def __aenter__(self) -> "Caller":
        connect = asyncio.get_running_loop().create_connection
        self._transport, _ = await connect(lambda: self, self._url.hostname, self._url.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._reply.cancel()
        self._transport.close()

    async def call(self) -> float:
        """Make a call like no other, check its answer, and return the seconds that it took."""
        self._message["id"] = number = next(_numbers)
        self._arguments["text"] = text = f"{number:010}"
        body = msgspec.json.encode(self._message)
        self._reply, self._parts = asyncio.Future(), []
        began = time.perf_counter()
        self._transport.write(b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body))
        reply = await self._reply
        took = time.perf_counter() - began
        try:
            is_json = reply.startswith(b"{")
            answer = msgspec.json.decode(reply if is_json else reply.rpartition(b"data:")[2])
            got = answer["id"], answer["result"]["content"], answer["result"].get("isError", False)
        except (msgspec.DecodeError, KeyError):
            got = None
        if got != (number, [{"type": "text", "text": text * self._times}], False):
            raise WrongAnswer(f"call {number} got {reply[:300]!r}")
        return took

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        if not self._reply.cancelled():
            self._reply.set_result(b"".join(self._parts))

    def connection_lost(self, _: Exception | None) -> None:
        if not self._reply.done():
            self._reply.set_exception(WrongAnswer("the connection was closed"))
