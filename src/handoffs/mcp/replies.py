"""Reading the reply to `tools/call`: a value, a definite answer, push-back, or no answer at all."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from handoffs.core.errors import HandoffsError
from handoffs.core.payloads import encode
from handoffs.mcp.errors import NoAnswer, PushBack, ToolError
from handoffs.mcp.wire import INTERNAL_ERROR, Message
from handoffs.runtime.faults import is_rate_limit

_EDGE_CHARS = 2000
_REFUSED_UNREAD = (-32700, -32600, -32601, -32602)
_SDK_TIMEOUT = -32001

_TIMEOUT = re.compile(
    r"time[d ]?[ _-]?out|deadline[ _-]?(?:was )?exceeded|did not respond|no response|took too long",
    re.IGNORECASE,
)
_LOST = re.compile(
    r"connect(?:ion)?[ _-]?(?:\w+ ){0,4}?"
    r"(?:reset|closed|lost|abort|refused|error|fail|dropped|terminated|broken|interrupted)"
    r"|(?:lost|closed|dropped) (?:the )?connection|disconnected|broken ?pipe|socket hang ?up"
    r"|\bE(?:CONN\w+|PIPE|HOSTUNREACH|NETUNREACH|AI_AGAIN)\b|fetch failed|failed to fetch"
    r"|network ?(?:error|failure)|unreachable|unexpected eof|: EOF\b|other side closed|gone away"
    r"|(?:read|write|protocol)error|incomplete ?read|(?:request|operation) was (?:abort|cancel)"
    r"|internal[ _-]?(?:server[ _-]?)?error|server error|bad[ _-]?gateway|overloaded"
    r"|(?:service|temporarily|server)[ _-]?(?:is )?unavailable|\bcode\W{1,3}unavailable"
    r"|\Aerror executing tool \S+\Z",  # all that the Python SDK says of any exception
    re.IGNORECASE,
)
_STATUS = re.compile(
    r"(?:\A|http(?:/[\d.]+)?|status|code|error|returned|responded|response|with|got|failed|[:(\[])"
    r"[\s\"'=:_]{0,4}(?<!\w:)(5\d\d|408|429)(?!\w|\.\d)",
    re.IGNORECASE,
)
# The SDKs check a result after the tool has run, and word that like a bad argument.
BAD_OUTPUT = re.compile(
    r"output validation|output schema|invalid structured content"
    r"|invalid (?:tools/call|task \w+) result",
    re.IGNORECASE,
)
_BAD_INPUT = re.compile(r"input validation error|validation errors? for \w+Arguments", re.I)
_PATH = re.compile(r"[\w./\\-]+")


class ErrorReply(msgspec.Struct):
    code: Any = None
    message: Any = ""
    data: Any = None


class _Flag(msgspec.Struct, rename="camel"):
    is_error: Any = None


_decode_flag = msgspec.json.Decoder(_Flag).decode


class Result(msgspec.Struct, rename="camel"):
    content: list[dict[str, Any]] | None = None
    structured_content: Any = None
    is_error: bool | None = None
    result_type: str = "complete"
    request_state: str | None = None
    input_requests: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        return "\n".join(str(each["text"]) for each in self.content or () if "text" in each)

    @property
    def value(self) -> Any:
        if any(each.get("type") != "text" for each in self.content or ()):
            return self.content
        return self.text if self.structured_content is None else self.structured_content


def result_of(reply: Message, arguments: Any) -> Result:
    """Raises what an error reply amounts to."""
    try:
        if reply.error:
            error = msgspec.json.decode(reply.error, type=ErrorReply)
            data = "" if error.data in (None, "") else f" ({encode(error.data).decode()})"
            raise error_for(f"{error.message}{data}", error.code, arguments)
        result = msgspec.json.decode(reply.result, type=Result)
    except msgspec.DecodeError as error:
        raise NoAnswer(f"The server's reply is no tool result ({error})") from None
    if result.is_error:
        detail = result.structured_content
        said = [result.text, "" if detail is None else encode(detail).decode()]
        raise error_for(" ".join(filter(None, said)), None, arguments)
    return result


def fault_in(reply: Message, arguments: Any = None) -> Exception | None:
    """What an error reply amounts to. None for any other."""
    try:
        if reply.error or _decode_flag(reply.result).is_error:
            result_of(reply, arguments)
    except msgspec.DecodeError as error:
        return NoAnswer(f"The server's reply is no tool result ({error})")
    except (HandoffsError, TimeoutError) as error:
        return error
    return None


def error_for(text: str, code: Any, arguments: Any) -> Exception:
    """In doubt, a write may have happened: that reading wins over the others."""
    if len(text) > 2 * _EDGE_CHARS:
        text = f"{text[:_EDGE_CHARS]} … {text[-_EDGE_CHARS:]}"
    if not text.strip():
        return NoAnswer("It failed and did not say why")
    if BAD_OUTPUT.search(text):
        return NoAnswer(text)
    if code in _REFUSED_UNREAD or _BAD_INPUT.search(text):
        return ToolError(text)
    words = _without_echoed_paths(text.strip(), encode(arguments).decode())
    statuses = {int(each) for each in _STATUS.findall(words)} | {
        code if isinstance(code, int) else 0
    }
    if _TIMEOUT.search(words) or statuses & {408, 504, _SDK_TIMEOUT}:
        return TimeoutError(text)
    if _LOST.search(words) or any(500 <= each < 600 for each in statuses):
        return NoAnswer(text)
    if 429 in statuses or is_rate_limit(Exception(words)):
        return PushBack(text)
    return NoAnswer(text) if code == INTERNAL_ERROR else ToolError(text)


def _without_echoed_paths(text: str, arguments: str) -> str:
    """ "No such file: timeout.py" says nothing of a time-out."""

    def kept(found: re.Match[str]) -> str:
        last = re.split(r"[/\\]", path := found[0].rstrip("."))[-1]
        is_path = "." in last or last != path
        return "" if is_path and last and last in arguments else found[0]

    return _PATH.sub(kept, text)
