"""A user's code: declared once, with the public API, and able to play any program.

The "model" is a script: a worker that the runtime takes for a model, and that repeats itself.
A model call is put together as an agent's is, from the runtime's own parts.
"""

import asyncio
import contextlib
import hashlib
import uuid
import zlib

from pydantic import BaseModel

import handoffs as hf
from handoffs.llm.metering import Passage, ReplyLimit
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.calls import settle
from handoffs.runtime.durable import Note
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call
from tests.simulation import nodes, provider, threads, tools
from tests.simulation.documents import SHAPES, entries_in
from tests.simulation.patterns import PATTERNS, Branch
from tests.simulation.purposes import SCOPE, Caller, Scope

_FAILURES = (hf.NotCompleted, ConnectionError, TimeoutError)


async def _work(job: str, item: str = "") -> list[str]:
    """Returns the purposes that it saw succeed."""
    here, handoff = hf.current(), SCOPE.get()
    world = here.deps.world
    job = world.program.jobs[job]
    world.provider.begun(BRANCH.get().step)
    SCOPE.set(attempt := Scope(handoff, tries=here.attempt - 1))
    caller = handoff.caller.enter(job, item, here.step) if handoff else Caller(job).but(world=world)
    if handoff:
        if earlier := handoff.attempts.get((job.id, item)):
            earlier.ended = True
        handoff.attempts[job.id, item] = attempt
    try:
        await play(job.body, caller)
    except asyncio.CancelledError:
        if not job.stubborn:
            raise
        world.count("flow", "worker carries on after its end", job.id)
        await threads.sleep(0.05)
        await play(job.body, caller)
    if sum(attempt.tries[-2:]) < job.failures and item in ("", "0"):
        raise ConnectionError("its first try fails")
    return sorted(caller.seen)


def _worker(name, function=_work):
    return hf.worker(name=name, tools=tools.TOOLS, require_tools=False)(function)


run = hf.flow(name="run")(_work)
TARGETS = {name: _worker(name) for name in ("worker", "worker fallback", "flow fallback", "model")}
TARGETS |= {name: _worker(name, tools.as_def(_work)) for name in ("def", "def fallback")}
TARGETS["flow"] = hf.flow(name="flow")(_work)
TARGETS["model"].__handoffs__.is_model = True


def set_limits(program, gate):
    """As if the code had been declared with these."""
    run.__handoffs__.budget = program.budget
    for tool in (*tools.SOURCES, *(each for it in program.kinds for each in tools.EFFECTS[it])):
        tool.__handoffs__.gate = gate


class Board(BaseModel):
    entries: list[str] = []


BOARD = hf.State(Board)


class ModelCall(Note):
    kind = "model"


async def play(node, caller):
    world = caller.world
    if construct := getattr(node, "construct", None):
        world.reached(construct)
    match node:
        case nodes.Sequence(parts):
            for each in parts:
                await play(each, caller)
        case nodes.Together(how, parts, patience):
            world.reached(how)
            with _unless_strict(caller):
                branches = [_branch(place, it, caller.fork()) for place, it in enumerate(parts)]
                await PATTERNS[how](caller, branches, patience)
        case nodes.Retry():
            with _unless_strict(caller):
                await _retry(node, caller)
        case nodes.Item(item, body):
            await play(body, caller.but(path=f"{caller.path}{item}"))
        case nodes.Write():
            with _unless_strict(caller):
                await _write(node, caller)
        case nodes.Update():
            with _unless_strict(caller):
                await _update(node, caller)
        case nodes.Read(name, blocking):
            with _unless_strict(caller):
                await _call(caller, tools.READING[blocking], name)
        case nodes.Flaky(name, seconds):
            await _call(caller, tools.flaky, name, seconds, not any(caller.loops))
        case nodes.Think(name):
            with _unless_strict(caller):
                _insist(*await _watched(caller, _think(name, world)))
        case nodes.Add():
            await _add(node, caller)
        case nodes.Ask(question):
            world.invariants.answered(question, await hf.ask(question))
        case nodes.Sleep(seconds, durable):
            await (hf.sleep if durable else threads.sleep)(seconds)
        case nodes.Undo():
            with _unless_strict(caller):
                _insist(*await _watched(caller, hf.compensate()))
        case nodes.Handoff():
            with _unless_strict(caller):
                await _hand_off(node, caller)


def _unless_strict(caller):
    return contextlib.suppress(*() if caller.is_strict else _FAILURES)


def _branch(place, node, caller):
    scope = SCOPE.get()

    async def helper(place, code):
        """`code` stands for the name that each such function would have."""
        SCOPE.set(scope)  # a thread inherits no variables
        await play(node, caller)
        return caller.seen

    def start_bare():
        """`create_task(pay(order))`, with no function of the user's around it."""
        effect, arguments, purpose = _call_for(node, caller)
        caller.seen.add(purpose)
        with _calling(caller, purpose):
            return asyncio.create_task(effect(*arguments))

    is_bare = isinstance(node, nodes.Write) and node.is_bare
    return Branch(
        caller,
        lambda: helper(place, zlib.crc32(repr(node).encode())),
        start_bare if is_bare else None,
    )


async def _retry(node, caller):
    for before in range(node.tries):
        with contextlib.suppress(*_FAILURES if before + 1 < node.tries else ()):
            await play(node.body, caller.but(is_strict=True, loops=(*caller.loops, before)))
            return
        caller.world.reached("a second try of a retry loop")
        await threads.sleep(node.pause_s)


def _call_for(write, caller):
    wording, request, account, tries = write.wording, "", "", SCOPE.get().tries
    if write.varies == "by try":
        wording += "".join(map(str, tries))
    elif write.varies == "by release":
        wording = f"v{hf.current().deps.release}{wording}"
    elif write.varies == "by account":
        account = f"@{sum(tries)}"
    purpose = caller.purpose_of(write, account)
    if write.varies == "fresh":  # as if a source had drawn it
        drawn = hashlib.md5(f"{purpose} {tries} {caller.loops}".encode()).digest()
        request = str(uuid.UUID(bytes=drawn))
    return tools.EFFECTS[write.kind].write, (write.intent, wording, request, account), purpose


async def _write(node, caller):
    effect, arguments, purpose = _call_for(node, caller)
    await _call(caller, effect, *arguments, purpose=purpose, retries=node.retries)
    caller.take([purpose])


async def _update(node, caller):
    world = caller.world
    content = await _call(caller, tools.LOAD[node.blocking], node.document)
    await threads.sleep(node.seconds)
    entries = list(dict.fromkeys([*entries_in(content), node.entry]))
    store, content = tools.EFFECTS[node.kind].store, SHAPES[world.program.shape](entries)
    await _call(caller, store, node.document, content, purpose=node.entry)
    world.invariants.updated(node.document, node.entry)


async def _call(caller, tool, *arguments, purpose=None, retries=None):
    if threads.current():
        with _calling(caller, purpose):
            return tool(*arguments)
    handoff = hf.handoff(hf.options(tool, retries=retries), *arguments)
    return _insist(*await _watched(caller, handoff, purpose))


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


async def _add(node, caller):
    here = hf.current()
    entry = f"{node.name}{caller.path}{caller.loops} by {here.step}"
    for _ in range(3):
        entries = BOARD.entries
        await asyncio.sleep(node.seconds)
        (outcome,) = await _watched(caller, BOARD.apply({"entries": [*entries, entry]}))
        if outcome.status == "completed":
            caller.world.invariants.read_after_write(here.run, entry, outcome.value, BOARD.entries)
            return


async def _hand_off(node, caller):
    async def attempt(to, tries):
        settings = {"timeout": node.timeout, "retries": node.retries, "task": node.task}
        target = hf.options(TARGETS[to], budget=node.budget, **settings)
        if len(node.jobs) > 1:
            handoff = hf.fan_out(target, [job.id for job in node.jobs], limit=1 + node.retries)
        else:
            handoff = hf.handoff(target, node.jobs[0].id, node.item)
        outcomes = await _watched(caller, handoff, tries=tries)
        for outcome in outcomes:
            caller.take(getattr(outcome, "value", ()))
        return outcomes

    outcomes = await attempt(node.to, 0)
    if node.again and outcomes[0].status != "completed":
        caller.world.reached("a fallback" if node.again != node.to else "a handoff made again")
        outcomes = await attempt(node.again, 1)
    for outcome in outcomes:
        _insist(outcome)


@contextlib.contextmanager
def _calling(caller, purpose, tries=0):
    outer = SCOPE.get()
    SCOPE.set(scope := Scope(outer, caller, purpose, tries))
    try:
        yield scope
    finally:
        SCOPE.set(outer)


async def _watched(caller, handoff, purpose=None, tries=0):
    """The outcomes of a handoff or a fan-out, once the invariants have seen them."""
    with _calling(caller, purpose, tries) as scope:
        found = await handoff
    scope.ended = True
    outcomes = found if isinstance(found, list) else [found]
    for outcome in outcomes:
        caller.world.invariants.saw(outcome)
    return outcomes


def _insist(outcome):
    if outcome.status != "completed":
        raise hf.NotCompleted(outcome)
    return outcome.value
