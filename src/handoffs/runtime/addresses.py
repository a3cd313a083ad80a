"""Telling apart calls that differ only in what is not recorded, such as the client that they use.

A call's address is a keyed hash of the plain data in the live arguments that its caller passed, and
in what a factory closed over. What comes from the run's deps is the same for the whole run.
"""

from __future__ import annotations

import contextlib
import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from handoffs.core.fingerprints import SCALARS, fingerprint
from handoffs.core.payloads import canonical
from handoffs.core.secrets import Secrets

# Each takes a framework's context object and gives the part that says where a call goes, or
# else `NotImplemented`. The rest of such an object is new in every call.
FRAMEWORK_CONTEXTS: list[Callable[[Any], Any]] = []

_HELD = 64  # objects that allow no weak reference, such as dicts

# By an object's id: a reference to it, and its hash under each ledger's key. An object keeps the
# hash that it had when this process first met it, since what changes in it is state.
_weak: dict[int, tuple[object, dict[str, str]]] = {}
_held: dict[int, tuple[object, dict[str, str]]] = {}


def bound_to(function: Callable[..., Any]) -> dict[str, Any]:
    """What tells a function from the others that the same code has made."""
    if not inspect.isfunction(function):
        return {"function": function}
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is assigned later
            # A flag or a function that has been decorated says nothing of a destination.
            value = cell.cell_contents
            if not isinstance(value, bool | dict) and not hasattr(value, "__handoffs__"):
                found[name] = value
    return found


def address_of(passed: Mapping[str, Any], secrets: Secrets) -> str:
    own = (
        it for it in passed.items() if all(f(it[1]) is NotImplemented for f in FRAMEWORK_CONTEXTS)
    )
    hashes = [found for name, value in own if (found := _hash_of(name, value, secrets))]
    return "".join(hashes) if len(hashes) < 2 else secrets.keyed(canonical(hashes))[:12]


def _hash_of(name: str, value: Any, secrets: Secrets) -> str:
    if isinstance(value, list | set):
        return ""
    known = {} if isinstance(value, (*SCALARS, tuple)) else _hashes_of(value)
    if (label := secrets.keyed(name.encode())) not in known:
        found = fingerprint({name: value}, secrets, settings_only=True)
        known[label] = secrets.keyed(canonical(found))[:12] if found else ""
    return known[label]


def _hashes_of(value: object) -> dict[str, str]:
    key = id(value)
    if found := _weak.get(key):
        return found[1]
    if type(value).__weakrefoffset__:
        _weak[key] = found = weakref.ref(value, lambda _: _weak.pop(key, None)), {}
    else:
        _held[key] = found = _held.pop(key, (value, {}))
        if len(_held) > _HELD:
            del _held[next(iter(_held))]
    return found[1]
