"""The plan that moves hosts' servers to the bridge, and leaves a front in the place of each."""

from __future__ import annotations

import itertools
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from handoffs.bridge import config
from handoffs.bridge.home import Home
from handoffs.bridge.wiring.carrying import LAUNCH, Carried, LeftAlone, carried
from handoffs.bridge.wiring.files import File, Write, check_writable, distinct
from handoffs.bridge.wiring.hosts import Host
from handoffs.bridge.wiring.plans import (
    HOME_VARIABLE,
    Item,
    Moved,
    Plan,
    WiredFile,
    bridged,
    digest_of,
)
from handoffs.bridge.wiring.summaries import may_hold_secret, summary
from handoffs.core.errors import UsageError
from handoffs.mcp.entries import is_disabled
from handoffs.mcp.jsonc import Document, Keys, read_bytes


class Wiring(Plan):
    """Files that a project shares are changed only for the `project` that is given."""

    def __init__(
        self, home: Home, hosts: Sequence[Host], project: Path | None, skip: Collection[str]
    ) -> None:
        super().__init__(home)
        # A bridge that refuses its file would serve none of the wired servers.
        config.settings_in(Document(self._config.text, home.config), home.config)
        self._skip, unseen = skip, set(skip)
        here = project or Path.cwd()
        own = [(path, (host, None)) for host in hosts for path in host.own_files()]
        shared = [(path, (host, here)) for host in hosts for path in host.files_in(here)]
        for path, (host, folder) in distinct([*own, *shared]):
            items = self.items[f"{host.name}: {path}"] = []
            if folder and not project:
                items.append(Item("note", "Left alone: others may share it. Add --project."))
            elif os.path.realpath(path) == os.path.realpath(home.config):
                items.append(Item("note", "Left alone: it is the bridge's own file."))
            else:
                try:
                    file = File(path, read_bytes(path))
                    unseen -= {keys[-1] for keys, _, _ in host.entries(file.value, folder)}
                    items += self._wire(host, file, folder)
                except UsageError as error:
                    items.append(Item("fault", str(error)))
        if unseen:
            raise UsageError(f"There is no server {min(unseen)!r} to skip. Check its name.")
        self.writes[:0] = self._own_writes()

    def _wire(self, host: Host, file: File, folder: Path | None) -> list[Item]:
        items: list[Item] = []
        edits: dict[Keys, dict[str, Any]] = {}
        servers, moved, still_wired = dict(self._servers), [], set()
        for keys, entry, project in host.entries(file.value, folder):
            label = keys[-1] if project == folder else f"{keys[-1]} (in {project})"
            if name := bridged(entry):
                still_wired.add(name)
                if name not in servers:
                    items.append(Item("fault", f"{label}: the bridge has no {name}. Unwire it."))
                elif _is_elsewhere(entry):
                    edits[keys] = {"command": sys.executable}
                    items.append(Item("change", f"{label}: point it at {sys.executable}"))
                else:
                    items.append(Item("note", f"{label}: already wired"))
                continue
            try:
                ours = self._carried(host, keys[-1], entry, project)
            except LeftAlone as reason:
                items.append(Item("note", f"{label}: left alone, as {reason}".rstrip(".")))
                continue
            plain, name = _names(keys[-1], project.name if project else host.name, ours, servers)
            was = {key: entry[key] for key in host.launch if key in entry}
            edits[keys] = dict.fromkeys(was) | self._front(host, name, was)
            moved.append(Moved(keys, name, was))
            details = [
                f"- {summary(was)}",
                f"+ handoffs bridge connect {name} --client {host.name}",
            ]
            details += _remarks(ours, plain, name, servers)
            items.append(Item("change", label, details))
            servers.setdefault(name, ours.entry)
        if edits:
            check_writable(file.path)
            after = file.edited(edits)
            self._remember(host, file, after, moved, still_wired)
            self._record.added |= {
                key: it for key, it in servers.items() if key not in self._servers
            }
            self._servers = servers
            self.writes.append(Write(file.path, file.data, after.data, is_private=False))
        return items or [Item("note", "It lists no servers.")]

    def _carried(self, host: Host, name: str, entry: Any, project: Path | None) -> Carried:
        if name in self._skip:
            raise LeftAlone("you asked")
        ours = carried(host, entry, project)
        if any(token in str(ours.entry) for token in self.home.clients()):
            raise LeftAlone("it reaches the bridge already")
        if self.home.config.is_symlink() and (ours.copied or may_hold_secret(ours.entry)):
            raise LeftAlone("it may hold a secret, and the bridge's file links to another place")
        return ours

    def _front(self, host: Host, name: str, was: dict[str, Any]) -> dict[str, Any]:
        # -P, or a file in the host's working directory could stand in for any module.
        args = ["-P", "-m", "handoffs", "bridge", "connect", name, "--client", host.name]
        env = {HOME_VARIABLE: str(self.home.folder)}
        kind = was.get("type") and (was["type"] if was.get("command") else "stdio")
        return {"type": kind, "command": sys.executable, "args": args, "env": env}

    def _remember(
        self, host: Host, file: File, after: File, moved: list[Moved], still_wired: set[str]
    ) -> None:
        key, digest = str(file.path), digest_of(file.data)
        earlier = self._record.files.get(key, WiredFile(host.name))
        original = earlier.original if earlier.written == digest else ""
        self._record.files[key] = WiredFile(
            host.name,
            moved + [each for each in earlier.entries if each.name in still_wired],
            original if still_wired else digest,
            digest_of(after.data),
        )


def _is_elsewhere(front: dict[str, Any]) -> bool:
    """Whether another installation wired it."""
    folder = os.path.dirname(str(front.get("command")))
    return "-m" in front["args"] and folder != os.path.dirname(sys.executable)


def _names(wanted: str, suffix: str, ours: Carried, servers: dict[str, Any]) -> tuple[str, str]:
    """The plain name, and the first like it that is free or is the same server's already."""

    def fit(text: str) -> str:
        return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII).strip("-._")[:45] or "server"

    def is_usable(name: str) -> bool:
        there = servers.get(name, ours.entry)
        return not is_disabled(there) and all(there.get(it) == ours.entry.get(it) for it in LAUNCH)

    plain, longer = fit(wanted), f"{fit(wanted)}-{fit(suffix)}"
    names = itertools.chain((plain, longer), (f"{longer}-{n}" for n in itertools.count(2)))
    return plain, next(filter(is_usable, names))


def _remarks(ours: Carried, plain: str, name: str, servers: dict[str, Any]) -> Iterator[str]:
    if name in servers:
        yield f"The bridge has this server already, as {name}."
    elif name != plain:
        yield f"The bridge has another {plain}, whose policy will not apply to this one."
    if ours.copied:
        yield f"The bridge keeps a copy of what {', '.join(ours.copied)} holds now."
    if ours.is_moved:
        yield "It will start in your home folder."
