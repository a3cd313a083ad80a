"""The parts around the runners: their processes, a cable to cut, and the outside world."""

import asyncio
import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

WRITE_S = 0.05
# A runner that wakes finishes the calls that it had begun, though their slots have gone to others.
WAKING_S = 2.0


class Destination:
    """It counts each write, and who is inside the gate: a call is, while it is being answered."""

    def __init__(self):
        self.writes = Counter()
        self.peak_live = self.peak_of_all = 0
        self.silent_until = {}  # by pid
        self._inside = Counter()
        self._writers = asyncio.Queue(1)

    async def handle(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, ValueError):
            verb, pid, order, what = (await reader.readline()).decode().split()
            self._inside[int(pid)] += 1
            self._count_holders()
            if verb == "write" and self._writers.empty():
                self._writers.put_nowait(int(pid))
            await asyncio.sleep(WRITE_S if verb == "write" else 0)
            self._inside[int(pid)] -= 1
            self.writes[int(order), what] += verb == "write"
            writer.write(b"done\n" if self.writes[int(order), what] else b"\n")

    async def next_writer(self, pids, patience_s):
        """The first of these processes to be in the middle of a write; failing that, any."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                while (pid := await self._writers.get()) not in pids or not self._inside[pid]:
                    pass
                return pid
        return pids[0]

    def _count_holders(self):
        now = time.monotonic()
        live = [n for pid, n in self._inside.items() if self.silent_until.get(pid, 0) < now]
        self.peak_live = max(self.peak_live, sum(live))
        self.peak_of_all = max(self.peak_of_all, self._inside.total())


class Cable:
    """A TCP proxy. Once cut, it passes nothing and says nothing, as a lost network does."""

    def __init__(self, port):
        self._port, self._ends = port, set()
        self._whole = asyncio.Event()
        self._whole.set()

    async def handle(self, reader, writer):
        ends = [writer]
        with contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            ends.append(far_writer)
            self._ends.update(ends)
            await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))
        for end in ends:
            end.close()
        self._ends.difference_update(ends)

    async def _carry(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                await self._whole.wait()
                writer.write(data)

    def cut(self):
        self._whole.clear()

    def mend(self):
        """The connections of before are gone, with whatever they held."""
        for end in self._ends:
            end.transport.abort()
        self._whole.set()


async def listen(stack, handle):
    """Serve on loopback, and return the port."""
    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    stack.callback(server.close)
    return server.sockets[0].getsockname()[1]


class Runner:
    """`handoffs runner`, as a process."""

    def __init__(self, options, environment, log, destination):
        self._command = [sys.executable, "-m", "handoffs", "runner", *options]
        self._command.append(Path(__file__).with_name("shop.py"))
        ours = {name: it for name, it in os.environ.items() if not name.startswith("TEMPORAL_")}
        self._environment = ours | environment | {"TEMPORAL_CONFIG_FILE": os.devnull}
        self._log, self._destination = log, destination
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=log, stderr=log
            )

    def kill(self):
        self._destination.silent_until[self.process.pid] = math.inf
        self.process.kill()
        self.process.wait()

    async def stop(self):
        self.process.terminate()
        assert await asyncio.to_thread(self.process.wait, 60) == 0

    async def pause(self, seconds):
        self._destination.silent_until[self.process.pid] = math.inf
        self.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self.process.send_signal(signal.SIGCONT)
        self._destination.silent_until[self.process.pid] = time.monotonic() + WAKING_S
