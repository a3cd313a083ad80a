"""The plan that gives hosts their servers back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from handoffs.bridge.home import Home
from handoffs.bridge.wiring.files import File, Write, check_writable, contents, distinct
from handoffs.bridge.wiring.hosts import HOSTS, Host
from handoffs.bridge.wiring.plans import HOME_VARIABLE, Item, Plan, bridged, digest_of
from handoffs.bridge.wiring.summaries import summary
from handoffs.core.errors import UsageError
from handoffs.mcp.jsonc import Keys


class Unwiring(Plan):
    def __init__(self, home: Home, hosts: Sequence[Host]) -> None:
        super().__init__(home)
        recorded = self._record.files
        self._wired = dict(recorded)
        self._in_use: set[str] = set()
        files = [(Path(path), HOSTS[each.host]) for path, each in recorded.items()]
        # A wired entry may have been copied to any other file.
        files += [(path, host) for host in HOSTS.values() for path in host.own_files()]
        for path, host in distinct(files):
            try:
                items = self._unwire(host, path, host in hosts)
            except UsageError as error:
                is_ours = host in hosts and str(path) in recorded
                items = [Item("fault", str(error))] if is_ours else []
            else:
                if host in hosts:
                    recorded.pop(str(path), None)
            if items:
                self.items[f"{host.name}: {path}"] = items
        self._in_use |= {it.name for each in recorded.values() for it in each.entries}
        if items := list(self._remove_unused()):
            self.items[f"bridge: {home.config}"] = items
        self.writes += reversed(self._own_writes())

    def _unwire(self, host: Host, path: Path, is_wanted: bool) -> list[Item]:
        if (data := contents(path)) is None:
            return []
        file, items, edits = File(path, data), [], {}
        for keys, entry, _ in host.entries(file.value, None):
            if not (name := bridged(entry)):
                continue
            if is_wanted and (was := self._was(host, path, keys, name)):
                edits[keys] = _restored(entry, was)
                items.append(Item("change", keys[-1], [f"+ {summary(was)}"]))
            else:
                self._in_use.add(name)
                if is_wanted:
                    items.append(Item("note", f"{keys[-1]}: left alone, as wire did not write it"))
        if edits:
            check_writable(path)
            if (restored := self._original(file)) is None:
                restored = file.edited(edits).data
                items.append(Item("note", "Other changes to the file are kept."))
            self.writes.append(Write(path, data, restored, is_private=False))
        return items

    def _was(self, host: Host, path: Path, keys: Keys, name: str) -> dict[str, Any] | None:
        """By the bridge's name for an entry, which may since have been renamed or copied."""
        by_likeness = {
            (where == str(path), moved.keys == keys): moved.was
            for where, wired in self._wired.items()
            for moved in wired.entries
            if (wired.host, moved.name) == (host.name, name)
        }
        return by_likeness[max(by_likeness)] if by_likeness else None

    def _original(self, file: File) -> bytes | None:
        """The file as it was before wiring, if nothing else has changed it since."""
        wired = self._record.files.get(str(file.path))
        if wired and wired.written == digest_of(file.data):
            backup = contents(self._backup(file.path, wired.original))
            if backup is not None and digest_of(backup) == wired.original:
                return backup
        return None

    def _remove_unused(self) -> Iterator[Item]:
        for name in [name for name in self._record.added if name not in self._in_use]:
            if self._servers.get(name) == self._record.added.pop(name):
                del self._servers[name]
                yield Item("change", f"{name}: removed")
            elif name in self._servers:
                yield Item("note", f"{name}: kept, as you changed it. No host gets that change.")


def _restored(entry: dict[str, Any], was: dict[str, Any]) -> dict[str, Any]:
    """Variables that were added to the front were meant for the server."""
    edit = dict.fromkeys(("command", "args", "env")) | was
    env = entry["env"] if isinstance(entry.get("env"), dict) and was.get("command") else {}
    if added := {key: it for key, it in env.items() if key != HOME_VARIABLE}:
        edit["env"] = (was.get("env") or {}) | added
    return edit
