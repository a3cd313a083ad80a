"""The jobs whose growth is measured. Each stage checks its result.

A case's stages run in order on one ledger, each in a process of its own. A stage sets up, and
returns the part that is timed. This measures the last one that is named:

    python -m benchmarks.growth.cases SIZE LEDGER STAGE ...
"""

import asyncio
import gc
import json
import random
import resource
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

import handoffs as hf
from benchmarks import keeping
from benchmarks.growth import LEDGER_REPEATS
from benchmarks.timing.workloads import Result, result
from handoffs.ledger import views

ROWS_PER_FIELD = 100  # of 100 bytes each
RECORDS_PER_RUN = 6
WARM_UP_SIZE = 12
performed = []


async def completes(ledger, expected, flow, *args):
    outcome = await hf.run(flow, *args, ledger=ledger)
    assert isinstance(outcome, hf.Completed), outcome.reason
    assert outcome.value == expected


async def parks(ledger, flow, *args):
    outcome = await hf.run(flow, *args, id="parked", ledger=ledger)
    assert outcome.status == "input_required", outcome.reason


async def resumes(ledger, flow, size, *args):
    performed.clear()
    async with hf.Runtime(ledger) as runtime:
        [question] = await runtime.inbox()
        await runtime.answer(question.id, "yes")
    outcome = await hf.run(flow, size, *args, id="parked", ledger=ledger)
    assert outcome.value == size
    assert not performed


@hf.worker
async def counted(i: int) -> Result:
    performed.append(None)
    return result(i)


@hf.flow
async def handing_off(size: int, width: int) -> int:
    if width == 1:
        outcomes = [await hf.handoff(counted, i) for i in range(size)]
    else:
        outcomes = await hf.fan_out(counted, range(size), limit=width)
    assert all(outcome.value == result(i) for i, outcome in enumerate(outcomes))
    await hf.ask("Go on?")
    return len(outcomes)


def handoffs(width, size, ledger):
    return parks(ledger, handing_off, size, width or size)


def resume(width, size, ledger):
    return resumes(ledger, handing_off, size, width or size)


@hf.source
async def page(number: int) -> str:
    performed.append(None)
    return f"Page {number} is about part {number * 7}. " * 20


def reader_flow():
    from benchmarks.growth.model import Pager

    @hf.flow
    async def reading(turns: int) -> int:
        agent = hf.Agent("reader", model=Pager(turns), tools=[page], max_turns=turns)
        outcome = await hf.handoff(agent, "Read every page.")
        assert (outcome.value, len(outcome.evidence)) == ("Done.", turns - 1)
        await hf.ask("Go on?")
        return outcome.usage.model_calls

    return reading


def agent(size, ledger):
    return parks(ledger, reader_flow(), size)


def agent_resume(size, ledger):
    return resumes(ledger, reader_flow(), size)


def observed_fields(as_text, size, ledger):
    """Half of the fields are numbers, and half are names."""
    draw = random.Random(size)
    rows = [
        {
            "host": f"web-{draw.getrandbits(40):010x}",
            "bytes": draw.randrange(10**9),
            "note": f"served the page in {draw.random() * 900:.1f} ms, with no retry or error",
        }
        for _ in range(size * ROWS_PER_FIELD)
    ]
    content = "\n".join(map(str, rows)) if as_text else rows
    chosen = draw.sample(rows, size // 2)

    @hf.source
    async def traffic():
        return content

    class Finding(BaseModel):
        host: Annotated[str, hf.Observed(traffic)]
        bytes: Annotated[int, hf.Observed(traffic)]

    @hf.worker(tools=[traffic])
    async def analyst() -> list[Finding]:
        await traffic()
        return [Finding(**row) for row in chosen]

    @hf.flow
    async def analysing() -> int:
        return sum(check.result == "holds" for check in (await hf.handoff(analyst)).checks)

    return completes(ledger, size, analysing)


@hf.source
async def stock(item: int) -> dict[str, int]:
    return {"left": 1_000_000 + 7 * item}


@hf.worker(tools=[stock])
async def clerk(item: int, earlier: object) -> Annotated[int, hf.Observed(stock)]:
    return (await stock(item))["left"]


@hf.flow
async def accumulating(size: int) -> int:
    outcome = None
    for item in range(size):
        outcome = await hf.handoff(clerk, item, outcome)
        assert outcome.checks[0].result == "holds"
    return len(outcome.evidence)


def evidence(size, ledger):
    return completes(ledger, size, accumulating, size)


class Survey(BaseModel):
    rows: list[dict[str, int]] = []
    seen: int = 0


@hf.flow
async def surveying(size: int) -> int:
    state = hf.State(Survey(rows=[{"row": row} for row in range(size)]))
    for _ in range(size):
        await state.apply({"seen": state.seen + 1})
    assert len(state.rows) == size
    return state.seen


def state(size, ledger):
    return completes(ledger, size, surveying, size)


async def fill(size, ledger):
    await keeping.fill(ledger, -(-size // RECORDS_PER_RUN))
    async with hf.Runtime(ledger) as runtime:
        assert len(await runtime.host.ledger.store.records("order-0000001")) == RECORDS_PER_RUN


async def opens(runtime, ledger, *_):
    async with hf.Runtime(ledger) as another:
        assert await another.runs(limit=1)


async def lists(runtime, *_):
    assert len(await runtime.runs(limit=20)) == 20


async def has_inbox(runtime, *_):
    assert len(await runtime.inbox()) == 20


async def runs_anew(runtime, ledger, size, turn):
    outcome = await runtime.outcome(await runtime.start(keeping.checkout, f"new-{turn}", ""))
    assert outcome.value == f"receipt for new-{turn}"


async def shows(runtime, ledger, size, turn):
    run = f"order-{turn * 7919 % (size // RECORDS_PER_RUN):07}"
    history = await views.history_of(runtime.host.ledger, run)
    assert views.outcome_view(history)["value"] == f"receipt for {run}"


async def repeated(operation, size, ledger):
    async with hf.Runtime(ledger) as runtime:
        for turn in range(min(size, LEDGER_REPEATS)):
            await operation(runtime, ledger, size, turn)


STAGES = {
    "fan-out": partial(handoffs, 8),
    "fan-out, resumed": partial(resume, 8),
    "fan-out with no limit": partial(handoffs, None),
    "fan-out with no limit, resumed": partial(resume, None),
    "chain": partial(handoffs, 1),
    "chain, resumed": partial(resume, 1),
    "agent": agent,
    "agent, resumed": agent_resume,
    "observed in JSON": partial(observed_fields, False),
    "observed in text": partial(observed_fields, True),
    "chain that gathers evidence": evidence,
    "writes beside a large key": state,
    "fill": fill,
    "open": partial(repeated, opens),
    "list": partial(repeated, lists),
    "inbox": partial(repeated, has_inbox),
    "new run": partial(repeated, runs_anew),
    "show": partial(repeated, shows),
}


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(stages, size, ledger):
    # What is paid only once, such as a late import, would make the smaller size look dear.
    with tempfile.TemporaryDirectory() as folder:
        for stage in stages:
            asyncio.run(STAGES[stage](WARM_UP_SIZE, Path(folder, "ledger.db")))
    timed = STAGES[stages[-1]](size, ledger)
    gc.collect()
    before_mb, began = peak_mb(), time.process_time()
    asyncio.run(timed)
    cpu_s = time.process_time() - began
    return {"cpu_s": cpu_s, "peak_mb": peak_mb(), "grown_mb": peak_mb() - before_mb}


if __name__ == "__main__":
    size, ledger, *stages = sys.argv[1:]
    print(json.dumps(measure(stages, int(size), Path(ledger))))
