"""What `wire` and `unwire` would change, worked out before anything is written.

Writes go in an order that leaves every host working if they stop at any point, and the same
command then finishes the job.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from handoffs.bridge import config
from handoffs.bridge.home import Home
from handoffs.bridge.wiring.files import File, Write, contents
from handoffs.core.errors import UsageError
from handoffs.mcp.jsonc import Keys

_EMPTY = f'{{\n  "version": {config.VERSION},\n  "mcpServers": {{}}\n}}\n'.encode()
_NOT_FOR_GIT = b"# These hold credentials.\n/backups/\n/bridge.json\n/tokens/\n/wired.json\n"
HOME_VARIABLE = "HANDOFFS_HOME"


class Moved(msgspec.Struct):
    keys: Keys
    name: str  # the bridge's for it
    was: dict[str, Any]


class WiredFile(msgspec.Struct):
    host: str
    entries: list[Moved] = []
    original: str = ""  # the digest of the backup that unwiring restores,
    written: str = ""  # if the file's digest is still this


class _Record(msgspec.Struct):
    files: dict[str, WiredFile] = {}
    added: dict[str, Any] = {}  # to the bridge's file


@dataclasses.dataclass(frozen=True)
class Item:
    """One thing to tell the person about a file."""

    kind: Literal["change", "note", "fault"]
    text: str
    details: Sequence[str] = ()


class Plan:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.items: dict[str, list[Item]] = {}  # by the title of each file
        self.writes: list[Write] = []
        self.backups = home.folder / "backups"
        self._record_path = home.folder / "wired.json"
        self._recorded = contents(self._record_path)
        try:
            self._record = msgspec.convert(json.loads(self._recorded or b"{}"), _Record)
        except (ValueError, msgspec.ValidationError):
            raise UsageError(
                f"{self._record_path} is damaged. Delete it; each host's file as it was "
                f"before wiring is in {self.backups}."
            ) from None
        self._configured = contents(home.config)
        self._config = File(home.config, self._configured or _EMPTY)
        top = self._config.value
        self._list = "servers" if isinstance(top, dict) and "servers" in top else "mcpServers"
        if isinstance(top, dict) and self._list not in top:
            self._config = self._config.edited({(): {self._list: {}}})
        elif not isinstance(top, dict) or not isinstance(top[self._list], dict):
            config.load(home.config)  # to say what is wrong with it
        self._servers: dict[str, Any] = dict(self._config.value[self._list])

    def apply(self) -> None:
        for write in self.writes:
            write.check()
        try:
            self.home.made(self.backups)
            if not (ignore := self.home.folder / ".gitignore").exists():
                ignore.write_bytes(_NOT_FOR_GIT)
            for write in self.writes:
                if write.before is not None and write.path != self._record_path:
                    backup = self._backup(write.path, digest_of(write.before))
                    Write(backup, contents(backup), write.before).make()
            for write in self.writes:
                write.make()
        except OSError as error:
            raise UsageError(f"A file cannot be written ({error}). Run this again.") from None

    def _backup(self, path: Path, digest: str) -> Path:
        return self.backups / f"{path.stem.lstrip('.')}-{digest}{path.suffix}"

    def _own_writes(self) -> list[Write]:
        """The record, and then the bridge's file."""
        writes, had = [], self._config.value[self._list]
        recorded = json.dumps(msgspec.to_builtins(self._record), indent=2).encode()
        if recorded != self._recorded and (self._recorded or self._record.files):
            writes.append(Write(self._record_path, self._recorded, recorded))
        if self._servers != had:
            after = self._config.edited({(self._list,): dict.fromkeys(had) | self._servers})
            writes.append(Write(self.home.config, self._configured, after.data))
        return writes


def bridged(entry: Any) -> str | None:
    """The bridge's server that this entry connects to."""
    args = entry.get("args") if isinstance(entry, dict) else None
    match args:
        case ["-P", "-m", "handoffs", "bridge", "connect", str(name), *_]:
            return name
        case ["bridge", "connect", str(name), *_] if "handoffs" in str(entry.get("command")):
            return name
    return None


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
