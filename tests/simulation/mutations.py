"""The runtime with one guard taken out. A sweep that cannot tell is not worth running."""

import contextlib
import math
from unittest.mock import patch

from msgspec.structs import replace

from handoffs.core.effects import Effect
from handoffs.core.outcomes import NO_USAGE
from handoffs.core.versions import Versions
from handoffs.ledger.records import Reserved
from handoffs.ledger.store import Put
from handoffs.llm import metering as spending
from handoffs.runtime.budgets import Account
from handoffs.runtime.effects import approving, book, door
from handoffs.runtime.effects import repeats as guards
from handoffs.runtime.effects.declaring import EffectTarget
from handoffs.runtime.effects.settling import Settling
from handoffs.runtime.gates import lines
from handoffs.runtime.gates.tickets import Ticket
from handoffs.runtime.inbox import RunInbox
from handoffs.runtime.runs import Run
from handoffs.runtime.state.shared import Reader, Shared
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
    yield patch.object(guards, "model_writes", lambda step: iter(()))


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


@mutation
def one_id_for_each_send():
    yield patch.object(Effect, "send_id", property(lambda effect: effect.id))


@mutation
def gate_version_check():
    yield patch.object(lines, "Put", lambda cell, version: Put(cell))


@mutation
def gate_grace():
    async def drop(original, line, state):
        line._absent_since = dict.fromkeys(state.holders, -math.inf)
        await original(line, state)

    yield _around(lines.SharedLine, "_drop_the_dead", drop)


@mutation
def slots_of_the_dead():
    yield patch.object(lines.SharedLine, "_drop_the_dead", _nothing)


@mutation
def slots_after_a_failed_commit():
    never = property(lambda line: False, lambda line, value: None)
    yield patch.object(lines.SharedLine, "is_behind", never, create=True)


@mutation
def pause_on_push_back():
    yield patch.object(lines.Line, "pause", lambda line, until: None)


@mutation
def pause_after_the_slot():
    paused_s = Ticket.paused_s.fget
    yield patch.object(Ticket, "paused_s", property(lambda it: 0 if it._held else paused_s(it)))


@mutation
def reserved_before_spent():
    def short_of(original, reservation, input_tokens, output_tokens):
        is_busy = any(account.in_flight for account in reservation._step.accounts)
        return None if is_busy else original(reservation, input_tokens, output_tokens)

    yield _around(spending._Reservation, "_short_of", short_of)


@mutation
def reservation_on_disk():
    yield patch.object(spending, "Reserved", lambda step, usage: Reserved(step, NO_USAGE))


@mutation
def handoffs_recalled():
    def recall(original, account, log):
        before = account.used["handoffs"]
        original(account, log)
        account.used["handoffs"] = before

    yield _around(Account, "recall", recall)


@mutation
def state_version_check():
    yield patch.object(Versions, "replaced", lambda versions, reads: [])


@mutation
def state_reads_replayed():
    yield _around(Reader, "__init__", lambda init, reader, recorded: init(reader, []))


@mutation
def state_reads_move_on():
    def look(original, shared, branch):
        return min(original(shared, branch), 1)

    yield _around(Shared, "look", look)
