"""The guards of a run: its ledger, its gates, its budgets and its shared state."""

import math
from unittest.mock import patch

from msgspec.structs import replace

from handoffs.core.outcomes import NO_USAGE
from handoffs.core.versions import Versions
from handoffs.llm import metering
from handoffs.runtime.budgets import Account
from handoffs.runtime.effects import door
from handoffs.runtime.gates import lines
from handoffs.runtime.gates.tickets import Ticket
from handoffs.runtime.runs import Run
from handoffs.runtime.state.shared import Reader, Shared
from handoffs.runtime.steps import Step
from tests.simulation.mutations.needs import fault, gate, has, node, several_runs, write
from tests.simulation.mutations.patching import around, mutation, returning
from tests.simulation.nodes import Add, Handoff, Job, Think
from tests.simulation.processes import MemoryStore

_RESUMES = fault("crash")


def _budget(*limits):
    """The budget of its runs has one of these."""
    return lambda world: any(getattr(world.program.budget, each, None) for each in limits)


# The ledger


@mutation("durable")
def on_disk_before_seen():
    def append(original, run, record, step=None, put=None):
        original(run, record, put=put)
        if step:
            run.loop.call_soon(step.deliver)

    yield around(Run, "append", append)


@mutation("durable", fault("pause"))
def fence_check():
    yield around(MemoryStore, "_judge", lambda judge, it, w: judge(it, replace(w, fence=None)))


@mutation("attempt open", has(node(Handoff, node(Job, write(), stubborn=True), timeout=bool)))
def attempt_closing():
    def begin(original, step):
        if not (step.parent and step.parent.closed):
            return original(step)
        with patch.object(step.parent, "closed", False):
            return original(step)

    yield around(Step, "begin", begin)


@mutation(
    "at most once", has(write(keyed=False, varies="by release")), fault("code changes"), _RESUMES
)
def divergence():
    yield returning(door, "wait_for_replay")


@mutation("finishes", has(write(approval=True)))
def wake_up_on_leaving():
    async def try_status(original, run, status, note, release, *rest):
        if release:
            run.row = await run._own_row()
        return await original(run, status, note, release, *rest)

    yield around(Run, "_try_status", try_status)


# Gates


@mutation("capacity", gate, several_runs)
def gate_version_check():
    yield around(lines, "Put", lambda put, cell, version: put(cell))


@mutation("capacity", gate, _RESUMES)
def gate_grace():
    async def drop(original, line, state):
        line._absent_since = dict.fromkeys(state.holders, -math.inf)
        await original(line, state)

    yield around(lines.SharedLine, "_drop_the_dead", drop)


@mutation("finishes", gate, _RESUMES)
def slots_of_the_dead():
    yield returning(lines.SharedLine, "_drop_the_dead")


@mutation("finishes", gate, fault("commit fails"))
def slots_after_a_failed_commit():
    async def keep_up(original, line):
        await original(line)
        line.is_behind = False

    yield around(lines.SharedLine, "_keep_up", keep_up)


@mutation("paused", gate, fault("push-back"))
def pause_on_push_back():
    yield returning(lines.Line, "pause")


@mutation("paused", gate, fault("push-back"), lambda world: world.program.capacity > 1)
def pause_after_the_slot():
    yield around(Ticket, "paused_s", lambda paused_s, it: 0 if it._held else paused_s(it))


# Budgets


@mutation("in budget", _budget("tokens", "usd"), has(node(Think), at_least=2))
def reserved_before_spent():
    def short_of(original, reservation, input_tokens, output_tokens):
        is_busy = any(account.in_flight for account in reservation._step.accounts)
        return None if is_busy else original(reservation, input_tokens, output_tokens)

    yield around(metering._Reservation, "short_of", short_of)


@mutation("in budget", _budget("tokens", "usd"), has(node(Think), at_least=2), _RESUMES)
def reservation_on_disk():
    yield around(metering, "Reserved", lambda new, step, _, *rest: new(step, NO_USAGE, *rest))


@mutation("in budget", _budget("handoffs"), _RESUMES)
def handoffs_recalled():
    def recall(original, account, log):
        before = account.used["handoffs"]
        original(account, log)
        account.used["handoffs"] = before

    yield around(Account, "recall", recall)


# Shared state


@mutation("no lost update", has(node(Add), at_least=2))
def state_version_check():
    yield returning(Versions, "replaced", [])


@mutation("same state", has(node(Add)), _RESUMES)
def state_reads_replayed():
    yield around(Reader, "__init__", lambda init, reader, recorded: init(reader, []))


@mutation("read your writes", has(node(Add), at_least=2))
def state_reads_move_on():
    def look(original, shared, branch):
        version, is_replay = original(shared, branch)
        return min(version, 1), is_replay

    yield around(Shared, "look", look)
