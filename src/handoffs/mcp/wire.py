"""JSON-RPC messages, one a line. Parameters and results stay raw, so a relay never parses them."""

from __future__ import annotations

import itertools
import re
from array import array
from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Raw

from handoffs.core.errors import UsageError
from handoffs.core.payloads import decode, encode

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 200

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

ABSENT = Raw()


class Message(msgspec.Struct, omit_defaults=True, gc=False):
    """A request has `id` and `method`, a notification only `method`, and a reply only `id`."""

    jsonrpc: Literal["2.0"]
    id: int | str | None = None
    method: str | None = None
    params: Raw = ABSENT
    result: Raw = ABSENT
    error: Raw = ABSENT


def raw(value: Any) -> Raw:
    return ABSENT if value is None else value if isinstance(value, Raw) else Raw(encode(value))


def request(method: str, params: Any = None, id: int | str | None = None) -> Message:
    return Message("2.0", id, method, raw(params))


def reply(id: int | str | None, result: Any) -> Message:
    return Message("2.0", id, result=raw(result))


def refusal(id: int | str | None, code: int, message: str, **more: Any) -> Message:
    return Message("2.0", id, error=raw({"code": code, "message": message, **more}))


_decode = msgspec.json.Decoder(Message | list[Message]).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def fields(value: Raw | None) -> dict[str, Raw]:
    """An object's members, still raw. Anything else has none."""
    try:
        return _decode_fields(value) if value else {}
    except msgspec.DecodeError:
        return {}


def member(value: Raw | None, name: str) -> Any:
    """One of an object's members, decoded. None if it has no such member."""
    try:
        return decode(fields(value)[name])
    except (KeyError, ValueError):
        return None


def with_meta(value: Raw, added: dict[str, Any]) -> Raw:
    """Parameters or a result, with more in its `_meta`."""
    members = fields(value)
    return raw({**members, "_meta": fields(members.get("_meta")) | added})


def line_of(message: Message) -> bytes:
    """Raises `UsageError` past the limits."""
    line = encode(message)
    if problem := _past_limits(line):
        raise UsageError(f"The message {problem}. Send less at a time.")
    return on_a_line(line)


def on_a_line(json: bytes) -> bytes:
    """Raw parts may be indented. In JSON a line break is only ever white space."""
    return json.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"


def parse(data: bytes) -> list[Message]:
    """One message or a batch. Raises `ValueError`."""
    if problem := _past_limits(data):
        raise ValueError(problem)
    try:
        found = _decode(data)
    except msgspec.DecodeError as error:
        raise ValueError(f"is not JSON-RPC ({error})") from None
    messages = found if isinstance(found, list) else [found]
    for message in messages:
        if message.error and bytes(message.error) == b"null":  # sent by some beside a result
            message.error = ABSENT
    return messages


_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def _past_limits(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        return f"is over {MAX_BYTES // 2**20} MB"
    if len(data) <= 2 * MAX_DEPTH or _count(data, b"[") + _count(data, b"{") <= MAX_DEPTH:
        return ""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_STEPS, _NOT_STRUCTURE)
    steps = array("b", b"".join(marks.replace(b'""', b"").split(b'"')[::2]))
    too_deep = max(itertools.accumulate(steps), default=0) > MAX_DEPTH
    return f"is nested over {MAX_DEPTH} deep" if too_deep else ""


def _count(data: bytes, mark: bytes) -> int:
    """Up to just past the limit. On long text this is several times as fast as `bytes.count`."""
    return len(data) - len(data.replace(mark, b"", MAX_DEPTH + 1))


_START = re.compile(rb'\{\s*"(?:jsonrpc|id|method|params|result|error)"')
_STARTS_TRIED = 16
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<lone>ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)
_EDGE_BYTES = 200
_VERSION = rb'\s*"jsonrpc"\s*:\s*"2\.0"\s*'
_ID = rb'\s*"id"\s*:\s*(\d{1,18})\s*'
_REPLY_ID = re.compile(
    rb'\A\s*\{(?:%b,%b|%b,%b),\s*"(?:result|error)"' % (_VERSION, _ID, _ID, _VERSION)
    + rb'|\A\s*\{(?:%b,)?\s*"(?:result|error)".*,(?:%b,%b|%b,%b)\}\s*\Z'
    % (_VERSION, _VERSION, _ID, _ID, _VERSION),
    re.DOTALL,
)


def parse_repaired(data: bytes) -> list[Message]:
    """`parse`, for a server's message, whose bad characters must not cost its caller the reply."""
    if not data.isascii():
        data = data.decode("utf-8-sig", errors="replace").encode()
    try:
        return parse(data)
    except ValueError:
        return parse(_without_halves(data))


def _without_halves(data: bytes) -> bytes:
    """JavaScript writes half a surrogate pair when it cuts a string inside a character."""
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found["lone"] else found[0], data)


class Framer:
    """Finds the messages in a server's output, whatever else it prints there.

    A reply that cannot be read becomes an error reply, so that its caller is not left waiting.
    """

    def __init__(self, on_noise: Callable[[bytes], object] | None = None) -> None:
        self._on_noise = on_noise
        self._held = bytearray()
        self._overflowed = False

    def feed(self, data: bytes) -> Iterator[Message]:
        *lines, rest = data.split(b"\n") if b"\n" in data else [data]
        for line in lines:
            if self._held:
                self._hold(line)
                line, self._held = bytes(self._held), bytearray()
            if self._overflowed:
                self._overflowed = False
                yield from self._unreadable(line, f"is over {MAX_BYTES // 2**20} MB")
            else:
                yield from self._read(line)
        self._hold(rest)

    def _hold(self, part: bytes) -> None:
        self._held += part
        if self._overflowed or len(self._held) > MAX_BYTES:  # the id is at one end or the other
            self._overflowed = True
            del self._held[_EDGE_BYTES:-_EDGE_BYTES]

    def _read(self, line: bytes) -> list[Message]:
        if not line.isascii():
            line = line.decode(errors="replace").encode()
        try:
            return parse(line)
        except ValueError as error:
            problem = str(error)
        line = _without_halves(line)
        # What was printed with no line break runs into the next message.
        for start in itertools.islice(_START.finditer(line), _STARTS_TRIED):
            try:
                return parse(line[start.start() :])
            except ValueError:
                continue
        return self._unreadable(line, problem)

    def _unreadable(self, line: bytes, problem: str) -> list[Message]:
        if found := _REPLY_ID.match(line[:_EDGE_BYTES] + line[_EDGE_BYTES:][-_EDGE_BYTES:]):
            id = int(found[found.lastindex or 0])
            return [refusal(id, INTERNAL_ERROR, f"The server's reply {problem}")]
        if self._on_noise and line.strip():
            self._on_noise(line)
        return []
