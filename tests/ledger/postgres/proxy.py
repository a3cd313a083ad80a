"""A TCP proxy in front of the database, which can spoil the next commit at any point."""

import asyncio
import contextlib
from urllib.parse import urlsplit

MARK = b"spoil this"  # a commit is known by a record with this body
SYNC = b"S\x00\x00\x00\x04"  # the message that ends a request


class Proxy:
    def __init__(self, url):
        self._target = urlsplit(url)
        self.fault = None  # a method below, for the next request that has the mark
        self.is_refusing = False
        self.spoiled, self.released = asyncio.Event(), asyncio.Event()
        self._sides, self._silent, self._tasks = [], set(), set()
        self._late = self._answered = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._target.geturl().replace(f":{self._target.port}/", f":{port}/")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def go_silent(self):
        """The connections that exist carry nothing more, and are not closed."""
        self._silent.update(self._sides)

    async def drop_before(self, request, client, server):
        pass

    async def drop_midway(self, request, client, server):
        server.write(request[: len(request) // 2])

    async def drop_while_it_works(self, request, client, server):
        server.write(request)

    async def drop_the_answer(self, request, client, server):
        self._silent.add(client)
        server.write(request)
        await self._answer()

    async def stall_midway(self, request, client, server):
        server.write(request[: len(request) // 2])
        await asyncio.Event().wait()

    async def stall_before_the_end(self, request, client, server):
        server.write(request.removesuffix(SYNC))
        await asyncio.Event().wait()

    async def deliver_late(self, request, client, server):
        """The client is cut off, and its request is held until `release`."""
        self._silent.add(server)
        client.close()
        self._late = request, server
        await self.released.wait()

    async def release(self):
        request, server = self._late
        server.write(request)
        await self._answer()
        self.released.set()

    async def _answer(self):
        self._answered.clear()
        await self._answered.wait()

    async def _serve(self, from_client, client):
        self._tasks.add(asyncio.current_task())
        with contextlib.closing(client), contextlib.suppress(OSError, asyncio.CancelledError):
            if self.is_refusing:
                return
            from_server, server = await asyncio.open_connection("127.0.0.1", self._target.port)
            self._sides += [client, server]
            answered = asyncio.Event()
            self._tasks.add(asyncio.create_task(self._carry_back(from_server, client, answered)))
            with contextlib.closing(server):
                while request := await from_client.read(2**20):
                    if self.fault and MARK in request:
                        fault, self.fault, self._answered = self.fault, None, answered
                        self.spoiled.set()
                        await fault(request, client, server)
                        return
                    if server not in self._silent:
                        server.write(request)

    async def _carry_back(self, from_server, client, answered):
        while answer := await from_server.read(2**20):
            answered.set()
            if client not in self._silent and not client.is_closing():
                client.write(answer)
        if client not in self._silent:
            client.close()
