"""The runtime with one guard taken out. A sweep that cannot tell is not worth running."""

import contextlib
from unittest.mock import patch

from msgspec.structs import replace

from handoffs.ledger.store import Put
from handoffs.runtime.effects import approving, book, door, guards
from handoffs.runtime.effects.declaring import EffectTarget
from handoffs.runtime.effects.settling import Settling
from handoffs.runtime.inbox import RunInbox
from handoffs.runtime.runs import Run
from handoffs.runtime.steps import Step
from tests.simulation import flows
from tests.simulation.processes import MemoryStore
from tests.simulation.world import simulate

MUTATIONS = {}


def mutation(patches):
    """Declare a function that yields the patches which take out the guard that it is named for."""
    MUTATIONS[patches.__name__.replace("_", "-")] = patches
    return patches


@contextlib.contextmanager
def without(guard):
    with contextlib.ExitStack() as stack:
        for each in MUTATIONS[guard]():
            stack.enter_context(each)
        yield


def first_catch(guard, seeds):
    """The result of the first seed that fails without this guard, and passes with it."""
    for seed in seeds:
        with without(guard):
            result = simulate(seed)
        if result.violation and not simulate(seed).violation:
            return result
    return None


def _around(owner, name, wrapper):
    """Replace a function with `wrapper`, which gets the original first."""
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _set_on_effects(**settings):
    for effect, _ in flows.EFFECTS.values():
        yield patch.multiple(effect.__handoffs__, **settings)


async def _nothing(*args):
    return False


@mutation
def sent_before_call():
    async def commit(original, run, records, puts=(), version=None):
        if version is None:
            return await original(run, records, puts)
        for put in puts:
            run.append(records[0], put=put)
        return True

    yield _around(Run, "commit", commit)


@mutation
def on_disk_before_seen():
    def append(original, run, record, step=None, put=None):
        original(run, record, put=put)
        if step:
            run.loop.call_soon(step.deliver)

    yield _around(Run, "append", append)


@mutation
def fence_check():
    yield _around(MemoryStore, "_judge", lambda judge, it, w: judge(it, replace(w, fence=None)))


@mutation
def key_claim():
    yield _around(book, "claim", lambda claim, *args: Put(claim(*args).cell))


@mutation
def effect_version_check():
    yield _around(book.Delivery, "put", lambda put, delivery: Put(put(delivery).cell))


@mutation
def row_version_at_the_door():
    def commit(original, run, records, puts=(), version=None):
        return original(run, records, puts)

    yield _around(Run, "commit", commit)


@mutation
def approval_needed():
    yield patch.object(EffectTarget, "needs_approval", _nothing)


@mutation
def approval_used_once():
    def change(original, inbox, id, state):
        return original(inbox, id, "approved" if state == "used" else state)

    yield _around(RunInbox, "change", change)
    # A request's tag is made of the effect's id, then the number of its sends.
    yield _around(approving, "encode", lambda encode, tag: encode(tag[0]))


@mutation
def unknown_is_not_resent():
    yield from _set_on_effects(idempotent=True)


@mutation
def settle_wait():
    yield from _set_on_effects(settle=0.0)


@mutation
def proof_of_death():
    yield patch.object(Settling, "_has_stopped", lambda settling, delivery: True)


@mutation
def guard_1_same_write_on_retry():
    def repeated_write(original, step):
        with patch.object(guards, "_earlier", lambda step: ()):
            return original(step)

    yield _around(guards, "repeated_write", repeated_write)


@mutation
def guard_2_reworded_write():
    def holds(original, *args):
        with patch.object(guards, "_earlier", lambda step: ()):
            return original(*args)

    yield _around(guards, "holds", holds)


@mutation
def guard_3_model_repeats():
    yield patch.object(guards, "_model_writes", lambda step: iter(()))


@mutation
def attempt_closing():
    def begin(original, step):
        if not (step.parent and step.parent.closed):
            return original(step)
        with patch.object(step.parent, "closed", False):
            return original(step)

    yield _around(Step, "begin", begin)


@mutation
def divergence():
    yield patch.object(door, "wait_for_replay", _nothing)


@mutation
def wake_up_on_leaving():
    async def try_status(original, run, status, note, release):
        if release:
            run.row = await run._own_row()
        return await original(run, status, note, release)

    yield _around(Run, "_try_status", try_status)
