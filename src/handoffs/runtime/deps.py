"""Telling whether a run is about to go on with other `deps` than it was given.

A run records a fingerprint of the settings in its deps. A value that this process has seen change
in place, such as a counter, is state and no setting, so it is not compared.
"""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from handoffs.core.errors import UsageError
from handoffs.core.fingerprints import CHANGING, MAX_PATHS, Fingerprint, differing, fingerprint
from handoffs.core.secrets import Secrets
from handoffs.ledger.store import RunRow

NOTE = "It waits for a process with its own deps"  # how the note of a run that was left begins
# In the record of deps that `start` gave in place of a runtime's, with no setting that differs.
# They may be another account's credentials, so no runtime's deps stand in for them.
NOT_THE_RUNTIMES = "not the runtime's"

_DEPS, _ENTRY, _ARGUMENT = "deps", "entry", "argument "
_NAME = re.compile(r"[a-z_]{1,30}\d{0,2}")
_PATHS_NAMED = 5
_MOST_PATHS_WATCHED = 10_000
_MOST_RUNS_WATCHED = 100

# By ledger key. Each `hf.run` has a runtime of its own, so these belong to the process.
_state_paths: dict[bytes, set[str]] = {}
_of_unfinished: dict[tuple[bytes, str], Sequence[Live]] = {}


class OtherDeps(UsageError):
    """It holds for one `version` of the run's row, since news may be that its deps are replaced."""

    def __init__(self, row: RunRow, difference: str) -> None:
        replace = f"`handoffs resume {shlex.quote(row.id)} --replace-deps`"
        super().__init__(
            f"Run {row.id!r} was given other deps: {difference}. Continue it with its own. To let "
            f"it go on with these, use {replace} or `runtime.resume(id, replace_deps=True)`."
        )
        self.note = f"{NOTE}, and one has left it: {difference}. Run {replace} to change them."
        self.version, self.since = row.version, time.monotonic()


class Live:
    """A run's deps, or a live argument of its flow, watched from when this process is given it."""

    def __init__(self, value: Any, key: bytes, name: str = _DEPS) -> None:
        self.value, self._key, self._name = value, key, name
        self._first, self._first_entries = self._look()

    def _look(self) -> tuple[Fingerprint, Fingerprint]:
        """The hashes of its settings, and which entries it has."""
        if self.value is None:
            return {}, {}
        (secrets := Secrets(self._key)).learn(self.value)
        settings = fingerprint({self._name: self.value}, secrets, settings_only=True)
        settings.setdefault(self._name, "given")
        if self._name != _DEPS or not isinstance(self.value, dict) or len(self.value) > MAX_PATHS:
            return settings, {}
        names = (each for each in list(self.value) if isinstance(each, str))
        # Only what could name a parameter, since a key may also be data, or a token.
        return settings, {f"{_ENTRY}.{name}": "given" for name in names if _NAME.fullmatch(name)}

    def fingerprint(self) -> Fingerprint:
        """As it is now. Whatever has changed since the first look is state from now on."""
        settings, entries = self._look()
        if not settings:
            return {}
        if len(self._first) < _MOST_PATHS_WATCHED:
            self._first = settings | self._first
        changed = {path for path in settings if settings[path] != self._first.get(path)}
        changed |= entries.keys() ^ self._first_entries.keys()
        state = _state_paths.setdefault(self._key, set())
        if len(state) < _MOST_PATHS_WATCHED:
            state |= changed
        now = settings | entries
        return {path: CHANGING if path in changed or path in state else now[path] for path in now}


def arguments(named: Mapping[str, Any], key: bytes) -> list[Live]:
    return [Live(value, key, _ARGUMENT + name) for name, value in named.items()]


def has_arguments(recorded: Fingerprint | None) -> bool:
    return any(path.startswith(_ARGUMENT) for path in recorded or ())


def to_record(given: Iterable[Live]) -> Fingerprint | None:
    """None if it was given nothing, and may go on with anything."""
    given = (each for each in given if not isinstance(each.value, dict) or each.value)
    return {path: it for each in given for path, it in each.fingerprint().items()} or None


def difference(recorded: Fingerprint | None, given: Sequence[Live], key: bytes) -> str:
    """How `given`, whose first is the deps, differs from a run's own. Empty if it does not."""
    if not recorded:
        return ""
    if given[0].value is None and _DEPS in recorded:
        return "here there are none"
    now = {path: it for each in given for path, it in each.fingerprint().items()}
    paths = differing(recorded, now)
    if isinstance(given[0].value, dict):
        lacking = (path for path in recorded if path.startswith(_ENTRY) and path not in now)
        paths += [path for path in lacking if recorded[path] != CHANGING]
    if paths:  # the object that the run was given may have changed while it was parked
        for (ledger, _), watched in list(_of_unfinished.items()):
            for each in watched if ledger == key else ():
                each.fingerprint()
    said = [
        f"{path.replace(_ENTRY, _DEPS, 1)} is missing" if path not in now else f"{path} differs"
        for path in paths
        if path not in _state_paths.get(key, ())
    ]
    return ", ".join(said[:_PATHS_NAMED]) + (", and more" if len(said) > _PATHS_NAMED else "")


def keep_watching(run: str, given: Sequence[Live], key: bytes, may_go_on: bool) -> None:
    """An execution has ended. What it was given may change before the run is continued."""
    _of_unfinished.pop((key, run), None)
    if may_go_on and any(each.value is not None for each in given):
        _of_unfinished[key, run] = given
        for oldest in list(_of_unfinished)[:-_MOST_RUNS_WATCHED]:
            _of_unfinished.pop(oldest, None)
