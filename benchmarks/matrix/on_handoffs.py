"""handoffs, on SQLite. A default declares only which functions read, write or need approval."""

import asyncio
import itertools

from pydantic import BaseModel

import handoffs as hf
from benchmarks.matrix import destination, scripts
from benchmarks.matrix.destination import KEYED
from benchmarks.matrix.processes import STORE
from handoffs.testing import ScriptedModel, tool_call

NAME, PACKAGES = "handoffs", ["handoffs"]
READ_BACK, GATHER, GATE, LOOP = "`read_back`", "`asyncio.gather`", "`Gate`", "a plain loop"
RIGHT = {
    "killed": {
        "": "1 write, `unknown`",
        READ_BACK: "1 write, finished",
        KEYED: "1 write, finished",
    },
    "raced": {"": "1 write"},
    "changed": {"": "paid nothing, `input_required`"},
    "unfounded": {"": "`rejected`"},
    "exhausted": {"": "`failed`"},
    "flipped": {"": "3 flips, halted for `oscillation`"},
    "flooded": {"": "8 at once", GATHER: "64 at once", GATE: "5 at once"},
    "paused": {
        "": "2 writes, `unknown` until it wakes, then finished",
        KEYED: "2 writes, finished",
    },
}
# A loop of the user's own is shown for comparison with the workflow engines. Only a budget ends it.
OPTIONS = RIGHT | {"flipped": ["", LOOP]}

_LEASE_S = 2  # the default of 30 would only make the paused worker's replacement wait longer

read = hf.source(destination.read)
switch = hf.worker(destination.switch)


class Feature(BaseModel):
    is_on: bool | None = None


@hf.effect(approval=True)
async def pay(amount: int) -> str:
    return await destination.write(str(amount))


@hf.flow
async def checkout(amount: int) -> str:
    return await pay(amount)


async def write(option, whats):
    @hf.effect(idempotent=option == KEYED)
    async def send(what: str) -> str:
        return await destination.write(what, keyed=option == KEYED)

    if option == READ_BACK:

        @send.read_back
        async def find(what: str) -> str | None:
            return "written" if what in destination.noted("write") else None

    @hf.flow
    async def order() -> None:
        for what in whats:
            await send(what)

    async with hf.Runtime(STORE, lease=_LEASE_S) as runtime:
        return _told(await runtime.outcome(await runtime.start(order, id="run")))


async def ask(option):
    outcome = await hf.run(checkout, scripts.APPROVED, id="run", ledger=STORE)
    return "waiting" if outcome.status == "input_required" else _told(outcome)


async def approve(option, amount, ready):
    async with hf.Runtime(STORE) as runtime:
        [item] = await runtime.inbox()
        ready()
        await runtime.approve(item.id)
    return await _run(checkout, amount)


async def answer(option):
    agent = hf.Agent("auditor", model=_model(scripts.guesses), tools=[read], output=scripts.Verdict)
    return await _run(agent, "Is the order paid?")


async def delegate(option):
    model = _model(scripts.reads_for_ever)
    clerk = hf.Agent("clerk", model=model, tools=[read], max_turns=scripts.MAX_TURNS)
    return await _run(hf.Agent("lead", model=_model(scripts.delegates), tools=[clerk]), "Go.")


async def flip(option):
    def plan(state):
        return [hf.Task(switch, not state.is_on, into="is_on")]

    @hf.flow
    async def team():
        if option == LOOP:
            for to in itertools.cycle([True, False]):
                await switch(to)
        return await hf.supervise(hf.State(Feature), plan=plan, done=lambda state: False)

    outcome = await hf.run(team, ledger=STORE)
    is_halted = outcome.status == "input_required"
    return f"halted for `{outcome.reason.code}`" if is_halted else _told(outcome)


async def fan_out(option):
    gate = hf.Gate("destination", capacity=scripts.CAPACITY) if option == GATE else None
    call = hf.source(gate=gate)(destination.call)

    @hf.flow
    async def survey() -> None:
        if option == GATHER:
            await asyncio.gather(*map(call, range(scripts.CALLS)))
        else:
            await hf.fan_out(call, range(scripts.CALLS))

    return await _run(survey)


async def _run(target, *arguments):
    return _told(await hf.run(target, *arguments, id="run", ledger=STORE))


def _told(outcome):
    print(outcome.reason)
    return "finished" if outcome.status == "completed" else f"`{outcome.status}`"


def _model(script):
    def entry(reply):
        is_calls = isinstance(reply, list)
        return [tool_call(tool, **arguments) for tool, arguments in reply] if is_calls else reply

    return ScriptedModel(*(entry(script(turn)) for turn in range(30)), by_turn=True)
