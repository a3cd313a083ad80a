"""A user's code: declared once, with the public API, and able to play any program.

The "model" is a script: a worker that the runtime takes for a model, and that repeats itself.
A model call is put together as an agent's is, from the runtime's own parts.
"""

import asyncio
import contextlib
import contextvars

from pydantic import BaseModel

import handoffs as hf
from handoffs.llm.metering import Passage, ReplyLimit
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.calls import settle
from handoffs.runtime.durable import Note
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call
from tests.simulation import programs, provider
from tests.simulation.faults import SETTLE_S, TIMEOUT_S


class Scope:
    """A handoff or an attempt as the user's code sees it. `tries` counts those before it."""

    def __init__(self, parent, tries=0):
        self.parent, self.ended, self.attempts = parent, False, {}
        self.tries = (*parent.tries, tries) if parent else ()

    @property
    def is_open(self):
        return not self.ended and (self.parent is None or self.parent.is_open)


SCOPE = contextvars.ContextVar("scope", default=None)


def _declare(kind):
    async def write(intent: str, wording: str) -> str:
        return await _request(kind, intent, wording, change=1)

    async def undo(intent: str, wording: str) -> str:
        return await _request(kind._replace(approval=False), intent, wording, change=-1)

    async def find(intent: str, wording: str) -> str | None:
        here = hf.current()
        return await here.deps.world.destination.find(here.deps, here.effect_id)

    settings = {"settle": SETTLE_S, "timeout": TIMEOUT_S, "idempotent": kind.idempotent}
    key = (lambda intent: intent) if kind.keyed else None
    effect = hf.effect(
        name=repr(kind), key=key, approval=kind.approval, approval_ttl=60, **settings
    )(write)
    reverse = effect.compensate(name=f"undo_{kind}", **settings)(undo)
    if kind.read_back:
        effect.read_back(find)
        reverse.read_back(find)
    return effect, reverse


async def _request(kind, intent, wording, change):
    here = hf.current()
    world = here.deps.world
    world.invariants.entered(here.deps, here.effect_id, kind, (intent, wording), SCOPE.get())
    return await world.destination.write(here.deps, here.effect_id, kind, intent, change)


@hf.source(max_age=0.25, timeout=TIMEOUT_S, retries=1)
async def reading(name: str) -> int:
    process = hf.current().deps
    process.world.provider.begun(BRANCH.get().step)
    return await process.world.destination.read(process)


EFFECTS = {kind: _declare(kind) for kind in programs.KINDS}
TOOLS = [reading, *(each for pair in EFFECTS.values() for each in pair)]


async def _work(job: str) -> str:
    here, handoff = hf.current(), SCOPE.get()
    world = here.deps.world
    job = world.program.jobs[job]
    world.provider.begun(BRANCH.get().step)
    SCOPE.set(attempt := Scope(handoff, here.attempt - 1))
    if handoff:
        if earlier := handoff.attempts.get(job.id):
            earlier.ended = True
        handoff.attempts[job.id] = attempt
    try:
        await play(job.body, job, world)
    except asyncio.CancelledError:
        if not job.stubborn:
            raise
        world.count("flow", "worker carries on after its end", job.id)
        await asyncio.sleep(0.05)
        await play(job.body, job, world)
    if sum(attempt.tries[-2:]) < job.failures:
        raise ConnectionError("its first try fails")
    return job.id


run = hf.flow(name="run")(_work)
TARGETS = {
    "flow": hf.flow(name="flow")(_work),
    "worker": hf.worker(name="worker", tools=TOOLS, require_tools=False)(_work),
    "model": hf.worker(name="model", tools=TOOLS, require_tools=False)(_work),
}
TARGETS["model"].__handoffs__.is_model = True


def set_limits(gate, budget):
    """As if the code had been declared with these."""
    run.__handoffs__.budget = budget
    for tool in TOOLS:
        tool.__handoffs__.gate = gate


class Board(BaseModel):
    entries: list[str] = []


BOARD = hf.State(Board)


class ModelCall(Note):
    kind = "model"


async def play(node, job, world):
    match node:
        case programs.Sequence(nodes):
            for each in nodes:
                await play(each, job, world)
        case programs.Gather(nodes):
            await asyncio.gather(*(play(each, job, world) for each in nodes))
        case programs.Write():
            _insist(job, await _write(node, world))
        case programs.Twice(write):
            if (await _write(write, world)).status == "completed":
                _insist(job, await _write(write, world))
        case programs.Read(name):
            _insist(job, *await _watched(world, hf.handoff(reading, name)))
        case programs.Think(name):
            _insist(job, *await _watched(world, _think(name, world)))
        case programs.Add():
            await _add(node, world)
        case programs.Ask(question):
            world.invariants.answered(question, await hf.ask(question))
        case programs.Sleep(seconds, durable):
            await (hf.sleep if durable else asyncio.sleep)(seconds)
        case programs.Undo():
            _insist(job, *await _watched(world, hf.compensate()))
        case programs.Handoff():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(node.patience):
                    _insist(job, *await _hand_off(node, world))


async def _write(node, world):
    wording = node.wording
    if node.varies == "by try":
        wording += "".join(map(str, SCOPE.get().tries))
    elif node.varies == "by release":
        wording += f"v{hf.current().deps.release}"
    effect = hf.options(EFFECTS[node.kind][0], retries=node.retries)
    (outcome,) = await _watched(world, hf.handoff(effect, node.intent, wording))
    world.invariants.wrote(node.intent, outcome)
    return outcome


async def _think(name, world):
    async def request(step):
        passage = Passage(step, "provider", world.crowd.gate, "script")
        limit = ReplyLimit(provider.MAX_TOKENS)
        async with passage.paid(provider.price, provider.INPUT_TOKENS, limit) as most:
            passage.used = await world.provider.answer(step.run.deps, step, most)
        return name

    caller = BRANCH.get()
    call = Call("model", {"name": name}, caller.step.run.secrets)
    return await settle(Step.under(caller, ModelCall("model", request), call))


async def _add(node, world):
    here = hf.current()
    entry = f"{node.name} by {here.step}"
    for _ in range(3):
        entries = BOARD.entries
        await asyncio.sleep(node.seconds)
        (outcome,) = await _watched(world, BOARD.apply({"entries": [*entries, entry]}))
        if outcome.status == "completed":
            world.invariants.read_after_write(here.run, entry, outcome.value, BOARD.entries)
            return


async def _hand_off(node, world):
    settings = {"timeout": node.timeout, "retries": node.retries, "task": node.task}
    target = hf.options(TARGETS[node.to], budget=node.budget, **settings)
    jobs = [job.id for job in node.jobs]
    if len(jobs) > 1:
        return await _watched(world, hf.fan_out(target, jobs, limit=1 + node.retries))
    outcomes = await _watched(world, hf.handoff(target, jobs[0]))
    if node.again and outcomes[0].status != "completed":
        return await _watched(world, hf.handoff(target, jobs[0]), tries=1)
    return outcomes


async def _watched(world, handoff, tries=0):
    """The outcomes of a handoff or a fan-out, once the invariants have seen them."""
    outer = SCOPE.get()
    SCOPE.set(scope := Scope(outer, tries))
    try:
        found = await handoff
    finally:
        SCOPE.set(outer)
    scope.ended = True
    outcomes = found if isinstance(found, list) else [found]
    for outcome in outcomes:
        world.invariants.saw(outcome)
    return outcomes


def _insist(job, *outcomes):
    for outcome in outcomes:
        if job.strict and outcome.status != "completed":
            raise hf.NotCompleted(outcome)
