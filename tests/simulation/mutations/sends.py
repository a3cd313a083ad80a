"""The guards of one effect: its record, its approval, and learning what became of it."""

from unittest.mock import patch

from handoffs.core.effects import Effect
from handoffs.ledger.store import Put
from handoffs.runtime.effects import approving, book
from handoffs.runtime.effects.declaring import EffectTarget
from handoffs.runtime.effects.settling import Settling
from handoffs.runtime.inbox import RunInbox
from handoffs.runtime.runs import Run
from handoffs.runtime.spawning import Started
from tests.simulation import tools
from tests.simulation.mutations.needs import fault, has, no_fault, walk, write
from tests.simulation.mutations.patching import around, mutation, returning
from tests.simulation.processes import Process

# Only such a write is ruled out by finding nothing.
_READ_BACK = has(write(read_back=True, idempotent=False, approval=False), at_least=3)
_LEFT_BEHIND = fault("work left behind"), no_fault("crash"), _READ_BACK


def _set_on_effects(**settings):
    for effects in tools.EFFECTS.values():
        yield patch.multiple(effects.write.__handoffs__, **settings)


def _share_a_key(world):
    intents = [
        {it.intent for it in walk([job]) if write(keyed=True, approval=False)(it)}
        for job in world.program.runs
    ]
    return sum(map(len, intents)) > len(set().union(*intents))


@mutation("recorded")
def sent_before_call():
    async def commit(original, run, records, puts=(), version=None):
        if version is None:
            return await original(run, records, puts)
        for put in puts:
            run.append(records[0], put=put)
        return True

    yield around(Run, "commit", commit)


@mutation("at most once", _share_a_key)
def key_claim():
    yield around(book, "claim", lambda claim, *args: Put(claim(*args).cell))


@mutation("truthful", fault("pause"), fault("request refused"), has(write(idempotent=True), 2))
def effect_version_check():
    """A paused sender's refusal must not replace the record of a later send that landed."""
    yield around(book.Delivery, "put", lambda put, delivery: Put(put(delivery).cell))


@mutation("approved", has(write(approval=True), at_least=2), fault("approval taken back"))
def row_version_at_the_door():
    """It is how a send learns that its approval was just taken back."""

    def commit(original, run, records, puts=(), version=None):
        return original(run, records, puts)

    yield around(Run, "commit", commit)


@mutation("approved")
def approval_needed():
    yield returning(EffectTarget, "needs_approval", False)


@mutation("approved", has(write(approval=True, idempotent=False), 3), fault("request lost"))
def approval_used_once():
    def change(original, inbox, id, state):
        return original(inbox, id, "approved" if state == "used" else state)

    yield around(RunInbox, "change", change)
    # A request's tag is made of the effect's id, then the number of its sends.
    yield around(approving, "encode", lambda encode, tag: encode(tag[0]))


@mutation("at most once", has(write(idempotent=False)), fault("reply lost"))
def unknown_is_not_resent():
    yield from _set_on_effects(idempotent=True)


@mutation("truthful", fault("resolved twice"), fault("request lost"), has(write(read_back=False)))
def one_id_for_each_send():
    yield around(Effect, "send_id", lambda _, effect: effect.id)


@mutation("truthful", _READ_BACK, fault("request late"))
def settle_wait():
    yield from _set_on_effects(settle=0.0)


@mutation("at most once", _READ_BACK, fault("pause"))
def proof_of_death():
    def is_running(original, settling, delivery):
        return original(settling, delivery) or False  # also where it cannot see the sender

    yield around(Settling, "_is_running", is_running)


def _overlooking(started_work):
    def is_running(original, started):
        with patch.object(started, started_work, []):
            return original(started)

    return around(Started, "is_running", is_running)


@mutation("at most once", *_LEFT_BEHIND)
def threads_are_the_sender():
    yield _overlooking("threads")


@mutation("at most once", *_LEFT_BEHIND)
def tasks_and_pools_are_the_sender():
    yield _overlooking("futures")


@mutation("at most once", *_LEFT_BEHIND)
def subprocesses_are_the_sender():
    yield returning(Process, "has_left", False)
