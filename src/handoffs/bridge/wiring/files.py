"""A file of settings as it was read, and replacing it without harm."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from handoffs.bridge.wiring import json_edits, toml_edits
from handoffs.bridge.wiring.edits import Edits, merged
from handoffs.core.errors import UsageError
from handoffs.ledger.files import replacing
from handoffs.mcp.jsonc import Document, decoded, read_bytes

_T = TypeVar("_T")


class File:
    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self._encoding = json.detect_encoding(data)
        self.text = decoded(data, self._encoding, path)
        self._json = None if path.suffix == ".toml" else Document(self.text or "{}", path)
        self.value: Any = self._json.value if self._json else toml_edits.parsed(self.text, path)

    def edited(self, edits: Edits) -> File:
        """The result is read back, and must differ by the edits alone."""
        expected, changes = copy.deepcopy(self.value), {}
        for keys, edit in edits.items():
            members = expected
            for key in keys:
                members = members[key]
            changes[keys] = {key: it for key, it in edit.items() if members.get(key) != it}
            new = merged(members, changes[keys])
            members.clear()
            members.update(new)
        if self._json:
            text = json_edits.edited(self._json, changes)
        else:
            text = toml_edits.edited(self.text, edits)
        with contextlib.suppress(UsageError):
            result = File(self.path, text.encode(self._encoding))
            if result.value == expected:
                return result
        raise UsageError(f"{self.path} cannot be edited safely. Give each server its own table.")


def contents(path: Path) -> bytes | None:
    return read_bytes(path) if os.path.exists(path) else None


def distinct(files: Iterable[tuple[Path, _T]]) -> list[tuple[Path, _T]]:
    """The first of those that are one file, as when two hosts share it through a link."""
    found: dict[str, tuple[Path, _T]] = {}
    for each in files:
        found.setdefault(os.path.realpath(each[0]), each)
    return list(found.values())


def check_writable(path: Path) -> None:
    target = path.resolve()
    if not (os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)):
        raise UsageError(f"{target} or its folder is read-only. Make it writable.")


@dataclasses.dataclass(frozen=True)
class Write:
    """A private file is left readable by its owner alone. Any other keeps its mode."""

    path: Path
    before: bytes | None
    after: bytes
    is_private: bool = True

    def check(self) -> None:
        if contents(self.path) != self.before:
            raise UsageError(
                f"{self.path} has changed since it was read. "
                "Close the program that writes it, and run this again."
            )

    def make(self) -> None:
        target = self.path.resolve()  # a link stays a link

        def finish(draft: str) -> None:
            if not self.is_private:
                _copy_access(target, draft)
            self.check()

        with replacing(target, finish) as file:
            file.write(self.after)


def _copy_access(source: Path, target: str) -> None:
    if os.name == "posix":
        with contextlib.suppress(PermissionError):
            os.chown(target, source.stat().st_uid, source.stat().st_gid)
    shutil.copymode(source, target)
