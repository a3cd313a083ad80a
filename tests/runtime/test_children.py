import asyncio
import subprocess
import sys
import time

import psutil
import pytest

from handoffs.runtime.children import Child
from tests.support import until

# Behind a wrapper shell: one that ignores SIGTERM, one that is an orphan in a session of its own,
# and one that is an orphan with an empty environment.
TREE = """
(trap '' TERM; exec sleep 60) & echo $!
(setsid sleep 60 & echo $!)
(env -i sleep 60 & echo $!)
echo $$; wait
"""

OWNER = """
import asyncio, os, sys
from handoffs.runtime.children import Child
async def main():
    child = await Child.start(["sh", "-c", sys.argv[1]], on_stdout=lambda data: os.write(1, data))
    await child.wait()
asyncio.run(main())
"""


def living(pids):
    found = (each for each in psutil.process_iter(["status"]) if each.pid in pids)
    return [each.pid for each in found if each.info["status"] != "zombie"]


async def start_tree():
    output = asyncio.StreamReader()
    child = await Child.start(["sh", "-c", TREE], on_stdout=output.feed_data)
    return child, [int(await output.readline()) for _ in range(4)]


async def test_ending_a_child_ends_its_whole_tree_and_no_other():
    (child, pids), (other, other_pids) = await start_tree(), await start_tree()
    await child.end(grace_s=0.1)
    assert living(pids) == []
    assert len(living(other_pids)) == 4
    assert child.cause == "exit code -15 (SIGTERM)"
    await other.end(grace_s=0)


async def test_a_child_that_exits_gives_its_cause_and_leaves_nothing_that_holds_its_pipes():
    output = bytearray()
    script = "sleep 60 & echo $!; cat; echo disk on fire >&2; exit 37"
    child = await Child.start(["sh", "-c", script], on_stdout=output.extend)
    child.write(b"hello")
    child.close_stdin()
    assert await child.wait() == 37
    pid, echoed = output.split()
    assert (living([int(pid)]), echoed) == ([], b"hello")
    assert child.cause == "exit code 37; stderr ends: disk on fire"


async def test_a_missing_command_is_an_os_error():
    with pytest.raises(FileNotFoundError, match="no-such-command"):
        await Child.start(["no-such-command"], on_stdout=print)


@pytest.mark.parametrize("signal", [9, 2])
async def test_nothing_is_left_when_the_owner_is_killed(signal):
    command = [sys.executable, "-c", OWNER, TREE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as owner:
        pids = [int(owner.stdout.readline()) for _ in range(4)]
        assert len(living(pids)) == 4
        owner.send_signal(signal)
    async with asyncio.timeout(30):
        while living(pids):
            await asyncio.sleep(0.05)


async def test_the_end_of_stderr_never_starts_in_the_middle_of_a_secret():
    said = "token=abcdefghijklmnop " + "x " * 295
    child = await Child.start(["sh", "-c", 'printf %s "$0" >&2', said], on_stdout=bytes)
    await child.wait()
    assert child.stderr == ("x " * 295).strip()


async def test_a_start_that_is_canceled_halfway_leaves_no_tree(tmp_path):
    pids = tmp_path / "pids"
    command = ["sh", "-c", 'sleep 60 & echo $$ $! >"$0"; wait', str(pids)]
    before = set(psutil.Process().children())
    starting = asyncio.create_task(Child.start(command, on_stdout=bytes))
    while not any(each.name() == "sh" for each in set(psutil.Process().children()) - before):
        await asyncio.sleep(0)
    while not (pids.exists() and pids.read_text()):
        time.sleep(0.01)  # the loop stands still, so the start cannot finish
    assert starting.cancel()
    await until(lambda: not living(list(map(int, pids.read_text().split()))))
