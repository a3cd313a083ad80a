"""Whether the error that a write got proves that nothing was written.

A tool may fail halfway, so its own words prove nothing. What counts is a refusal from the protocol
or from the server's SDK, which comes before the tool is entered, or else the user's policy.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import msgspec

from handoffs.mcp.errors import PushBack, RateLimited, ToolError, ToolRefused
from handoffs.mcp.replies import BAD_OUTPUT, ErrorReply
from handoffs.mcp.wire import Message

# A malformed request, an unknown method, invalid parameters, wrong headers, a capability that the
# client lacks, an unsupported revision, and a page that the user must visit first.
_REFUSING_CODES = (-32700, -32600, -32601, -32602, -32020, -32021, -32022, -32042)
_SERVER_ERROR = -32000
# The Python SDK also gives those codes to a tool that fails to ask its client for something, and
# to any pydantic error in a low-level handler.
_FROM_WITHIN = re.compile(r"\AInvalid request parameters|back-channel|not support sampling")
_FASTMCP_LIMITER = re.compile(r"Global rate limit exceeded|Rate limit exceeded(?: for client|: \d)")
# How the SDKs word an unknown tool and invalid arguments, at the very start of an error result.
# One that a tool passes on from a call of its own has another name, or more words before it.
_SDK_REFUSALS = r"""(?x)
    Unknown\ tool:\ '?{tool}'?\Z
  | Error\ executing\ tool\ {tool}:\ \d+\ validation\ errors?\ for\ \S+Arguments\n  # Python
  | Input\ validation\ error:\ (?:['"\[{{\d-]|None|True|False|Additional\ prop)      # Python 1.x
  | \d+\ validation\ errors?\ for\ call\[                                           # FastMCP
  | (?:MCP\ error\ -32602:\ )?                                                      # TypeScript
    (?: (?:Input\ validation\ error:\ )? Invalid\ arguments\ for\ tool\ {tool}:
      | Tool\ {tool}\ (?:not\ found|disabled)\Z )
"""


def for_write(
    fault: Exception, reply: Message, tool: str, not_applied: bool | Sequence[str], has_begun: bool
) -> Exception:
    """The `fault` that `reply` amounts to, as a `NotApplied` if nothing was written.

    A call `has_begun` once its server has asked for input. No refusal proves anything after that.
    """
    text = str(fault)
    if not_applied is True:  # a tool that lost touch with its own backend cannot know
        is_declared = isinstance(fault, ToolError | PushBack)
    else:
        is_declared = any(each in text for each in not_applied or ())
    if is_declared or (not has_begun and _is_refusal(reply, text, tool)):
        return RateLimited(text) if isinstance(fault, PushBack) else ToolRefused(text)
    return fault


def _is_refusal(reply: Message, text: str, tool: str) -> bool:
    if not reply.error:
        return bool(re.match(_SDK_REFUSALS.format(tool=re.escape(tool)), text))
    try:
        code = msgspec.json.decode(reply.error, type=ErrorReply).code
    except msgspec.DecodeError:
        return False
    if code == _SERVER_ERROR:
        return bool(_FASTMCP_LIMITER.match(text))
    return code in _REFUSING_CODES and not (BAD_OUTPUT.search(text) or _FROM_WITHIN.search(text))
