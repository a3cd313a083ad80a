"""The sources and effects of the user's code, each as `async def` and as `def`."""

import functools
from typing import Any, NamedTuple

import handoffs as hf
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.effects.declaring import EffectTarget
from tests.simulation import nodes, threads
from tests.simulation.destination import Request
from tests.simulation.documents import entries_in
from tests.simulation.faults import SETTLE_S, TIMEOUT_S
from tests.simulation.purposes import SCOPE


class Effects(NamedTuple):
    write: Any
    undo: Any
    store: Any


class Watched(EffectTarget):
    """It tells the person what each call is for, as they would know from their own business."""

    def begun(self, step):
        step.run.deps.world.calls[f"{step.run.id}/{step.id}"] = SCOPE.get().purpose
        super().begun(step)


def as_def(function):
    @functools.wraps(function)
    def plain(*args, **kwargs):
        hf.current().deps.world.reached("a def function")
        return threads.blocking(function(*args, **kwargs))

    return plain


async def _send(kind, arguments, purpose, change=1, document=None):
    here = hf.current()
    process, id = here.deps, here.effect_id
    process.world.invariants.entered(process, id, kind, arguments, SCOPE.get())
    request = Request(process, id, kind.idempotent, purpose, change, document)
    await process.world.destination.write(request)
    return "done"


async def _find() -> str | None:
    here = hf.current()
    return await here.deps.world.destination.find(here.deps, here.effect_id)


def _declare(kind):
    async def write(intent: str, wording: str, request: str, account: str) -> str:
        return await _send(kind, (intent, wording), SCOPE.get().purpose)

    async def undo(intent: str, wording: str) -> str:
        here = hf.current()
        world = here.deps.world
        purpose = world.destination.landed[world.audit.effects[here.effect_id].key]
        return await _send(kind._replace(approval=False), (intent, wording), purpose, change=-1)

    async def store(document: str, content: Any) -> str:
        replaced = document, entries_in(content)
        return await _send(kind, (None, None), SCOPE.get().purpose, document=replaced)

    shaped = as_def if kind.blocking else lambda function: function
    common = {"settle": SETTLE_S, "timeout": TIMEOUT_S, "idempotent": kind.idempotent}
    forward = common | {"approval": kind.approval, "approval_ttl": 60}
    identity = {
        "key": (lambda intent, request: intent + request) if kind.keyed else None,
        "context": "account" if kind.scoped else (),
    }
    effect = Watched.decorate(shaped(write), {"name": repr(kind), **forward, **identity})
    reverse = effect.compensate(name=f"undo_{kind}", **common)(shaped(undo))
    replace = Watched.decorate(shaped(store), {"name": f"store_{kind}", **forward})
    for each in (effect, reverse, replace) if kind.read_back else ():
        each.read_back(shaped(_find))
    return Effects(effect, reverse, replace)


async def _reading(name: str) -> int:
    process = hf.current().deps
    process.world.provider.begun(BRANCH.get().step)
    return await process.world.destination.read(process)


async def _load(document: str) -> Any:
    process = hf.current().deps
    process.world.provider.begun(BRANCH.get().step)
    return await process.world.documents.read(process, document)


@hf.source(optional=True)
async def flaky(name: str, seconds: float, fails: bool) -> None:
    await threads.sleep(seconds)
    if fails:
        raise ConnectionError("its first try fails")


def _both(function, **settings):
    """By whether it is blocking."""
    name, settings = function.__name__.lstrip("_"), settings | {"timeout": TIMEOUT_S}
    plain = hf.source(name=f"{name}_def", **settings)(as_def(function))
    return hf.source(name=name, **settings)(function), plain


READING, LOAD = _both(_reading, max_age=0.25, retries=1), _both(_load)
SOURCES = [*READING, *LOAD, flaky]
EFFECTS = {kind: _declare(kind) for kind in nodes.KINDS}
TOOLS = [*SOURCES, *(each for effects in EFFECTS.values() for each in effects)]
