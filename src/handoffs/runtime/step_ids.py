"""The id of a step: its parent, its branch, its input, and its place among identical calls."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from handoffs.core.packing import Packed
from handoffs.core.payloads import digest

if TYPE_CHECKING:
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.targets import Call, Target


def take_id(caller: Branch, target: Target[Any], call: Call, is_a_task: bool) -> str:
    """The id of a call that is being made. Gives the call its address."""
    run, name = caller.step.run, call.digest
    if run.id_version < 2:
        id = _id_at(caller, target, name, caller.place_of(name))
        is_recorded = id in run.history.steps or not (call.payload and call.payload.withheld)
        return id if is_recorded else _recorded_with_its_secret(caller, target, call) or id
    if found := target.address_of(call, run):
        call.address = run.former_addresses.get(found, found)
        # Concurrent calls come in any order, so only their addresses tell them apart.
        is_concurrent = is_a_task or caller.forked_from or caller.is_shared
        if is_concurrent and caller.step.runs_users_code:
            name = call.identity
    id = _id_at(caller, target, name, caller.place_of(name))
    if (log := run.history.steps.get(id)) and log.start.address != call.address:
        call.address = log.start.address  # as after a change to a client's settings
        if found and call.address:
            run.former_addresses[found] = call.address
    return id


def next_id(caller: Branch, target: Target[Any], call: Call) -> str:
    """The id that this call would get now, in a branch that makes its calls one by one."""
    return _id_at(caller, target, call.digest, caller.uses_of(call.digest))


def _id_at(caller: Branch, target: Target[Any], name: str, place: int) -> str:
    return digest(f"{caller.step.id} {caller.path} {target.kind} {name} {place}".encode())


def _recorded_with_its_secret(caller: Branch, target: Target[Any], call: Call) -> str | None:
    """The first release knew fewer forms of a secret, so its record of an input may hold one."""
    for id, log in caller.step.unreached.items():
        start = log.start
        is_like = (start.kind, start.name, start.attempt) == (target.kind, target.name, 1)
        if is_like and start.input:
            recorded = start.input.plain()
            if recorded != call.plain == Packed(recorded, caller.step.run.secrets).plain:
                return id
    return None
