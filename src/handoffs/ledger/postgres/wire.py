"""Writes and text, in the form that the database takes."""

from __future__ import annotations

import hashlib
import re
import zlib
from collections.abc import Iterable
from typing import Any

import msgspec

from handoffs.ledger.store import Write

# The server has room for 64 locks a connection, over all connections. A commit that would take
# more than this locks the whole ledger instead.
MOST_LOCKS = 256

_ESCAPED = re.compile("\x01(.)")


def escape(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, so that and the mark itself become two characters."""
    return text.replace("\x01", "\x01\x03").replace("\x00", "\x01\x02")


def escaped(values: Iterable[Any]) -> list[Any]:
    return [escape(each) if isinstance(each, str) else each for each in values]


def unescaped(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(
        _ESCAPED.sub(lambda found: chr(ord(found[1]) - 2), each)
        if type(each) is str and "\x01" in each
        else each
        for each in values
    )


def cell_id(space: str, key: str) -> str:
    return hashlib.blake2b(f"{len(space)} {space}{key}".encode(), digest_size=16).hexdigest()


class Batch:
    """The arguments of `handoffs.commit`: what to lock, the writes as JSON, and their bytes."""

    def __init__(self, writer: int) -> None:
        self.bodies = bytearray()
        self._writes: list[dict[str, Any]] = []
        self._names = {str(writer)}
        self._erases = False

    def add(self, write: Write) -> None:
        it: dict[str, Any] = {"run": escape(write.run)}
        names = self._names
        if write.fence is not None:
            it["fence"] = write.fence
        if write.version is not None:
            it["version"] = write.version
        if len(it) > 1:
            names.add(write.run)
        if row := write.row:
            names.add(row.id)
            values = escaped(msgspec.structs.astuple(row))
            it["row"] = dict(zip(row.__struct_fields__, values, strict=True))
        if write.records:
            names.update(run for run, _, _ in write.records)
            it["records"] = [
                self._part(body, run=escape(run), kind=escape(kind))
                for run, kind, body in write.records
            ]
        for put in write.puts:
            cell = put.cell
            names.add(id := cell_id(cell.space, cell.key))
            space, key, run = escape(cell.space), escape(cell.key), escape(cell.run)
            part = self._part(cell.body, id=id, space=space, key=key, run=run, open=bool(cell.open))
            if put.expect is not None:
                part["expect"] = put.expect
            it.setdefault("puts", []).append(part)
        if write.blobs:
            names.update(write.blobs)
            it["blobs"] = [self._part(body, hash=escape(id)) for id, body in write.blobs.items()]
        if write.erase:
            it["erase"] = self._erases = True
        self._writes.append(it)

    def _part(self, body: bytes, **fields: Any) -> dict[str, Any]:
        fields["at"], fields["size"] = len(self.bodies), len(body)
        self.bodies += body
        return fields

    def arguments(self) -> tuple[str | None, str, bytearray]:
        locks = None
        # Which blobs an erasure frees is known only once it has its locks.
        if len(self._names) <= MOST_LOCKS and not self._erases:
            numbers = sorted({zlib.crc32(name.encode()) >> 1 for name in self._names})
            locks = f"{{{','.join(map(str, numbers))}}}"
        return locks, msgspec.json.encode(self._writes).decode(), self.bodies
