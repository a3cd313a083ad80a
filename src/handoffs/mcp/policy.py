"""What a user says about a server's tools, and what follows for each tool."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, cast

from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode
from handoffs.mcp.errors import ToolError
from handoffs.runtime.clock import Duration
from handoffs.runtime.gates.gate import Gate

EVERY_TOOL = "*"
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[nrt])")


@dataclasses.dataclass(frozen=True)
class ReadBack:
    """A read of the same server whose answer `shows` one argument of the write, once it is made.

    It gets those of the write's arguments that it also takes, then `arguments`, where "$name" is
    the write's argument of that name. An answer that lacks the write proves nothing, unless it
    holds the text `absent` or the tool is known to list everything (`complete`).
    """

    tool: str
    shows: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    absent: str | None = None
    complete: bool = False

    @property
    def needs(self) -> list[str]:
        """The write's arguments that it names."""
        return [self.shows, *filter(None, map(_reference, self.arguments.values()))]

    def arguments_for(self, write: Mapping[str, Any], taken: Sequence[str]) -> dict[str, Any]:
        shared = {name: write[name] for name in taken if write.get(name) is not None}
        return shared | {
            name: write[source] if (source := _reference(value)) else value
            for name, value in self.arguments.items()
        }

    def finding(self, write: Mapping[str, Any], answer: Any) -> Any:
        """The answer if it shows the write, or None if it rules it out. Otherwise it raises."""
        seen = _words(str(answer) if isinstance(answer, ToolError) else answer)
        if self.absent and _words(self.absent) in seen:
            return None
        if isinstance(answer, ToolError):
            raise answer
        if write.get(self.shows) is None or not (sought := _words(write[self.shows])).strip():
            raise LookupError(f"The write has no words in `{self.shows}` to look for")
        if sought in seen:
            return answer
        if self.complete:
            return None
        raise LookupError(f"{self.tool} does not show it, but may not show everything")


def _reference(value: Any) -> str:
    return value[1:] if isinstance(value, str) and value.startswith("$") else ""


def _words(value: Any) -> str:
    """Whole words only, so that quoting and escaping do not matter and 10 is not in 1000."""
    text = value if isinstance(value, str) else encode(value).decode()
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    return " ".join(["", *re.findall(r"\w+", text), ""])


class Policy(TypedDict, total=False):
    """For one tool, or under "*" for all. Most are the settings of `hf.source` and `hf.effect`."""

    read: bool
    hidden: bool
    gate: Gate
    timeout: Duration | None
    max_age: Duration
    hearsay: bool
    optional: bool
    approval: bool | Callable[..., Any]
    key: str | Sequence[str]
    read_back: ReadBack | Callable[..., Any]
    settle: Duration
    contained: bool
    not_applied: bool | Sequence[str]


_FOR_READS = {"max_age", "hearsay", "optional"}
_FOR_WRITES = {"approval", "key", "read_back", "settle", "contained", "not_applied"}
_SWITCHES = {"read", "hidden", "hearsay", "optional", "contained"}


def key_from(key: str | Sequence[str], arguments: Mapping[str, Any]) -> Any:
    """The value of a policy's `key`. None, which is refused, if it would fit any write."""
    values = [arguments.get(name) for name in key_names(key)]
    if all(each is None for each in values):
        return None
    return values if len(values) > 1 else values[0]


def key_names(key: str | Sequence[str]) -> list[str]:
    return [key] if isinstance(key, str) else sorted(key)


def resolved(
    server: str, policies: Mapping[str, Policy], tools: Sequence[Mapping[str, Any]]
) -> dict[str, Policy]:
    """Each listed tool's policy, with `read` decided. A slip that would drop a guard is refused."""
    names = [tool["name"] for tool in tools]
    for name, policy in policies.items():
        if name != EVERY_TOOL and name not in names:
            raise UsageError(
                f"The policy names {name!r}, which the MCP server {server} does not have. "
                f"It has: {', '.join(names)}."
            )
        _check(f"The policy of {name!r} on {server}", policy)
    return {tool["name"]: for_tool(server, policies, tool) for tool in tools}


def _check(what: str, policy: Any) -> None:
    known = Policy.__annotations__
    if not isinstance(policy, Mapping):
        raise UsageError(f"{what} is {policy!r}. Give a mapping, such as {{'approval': True}}.")
    for setting, value in policy.items():
        if setting not in known:
            raise UsageError(f"{what} has no setting {setting!r}. Use: {', '.join(known)}.")
        if setting in _SWITCHES and not isinstance(value, bool):
            raise UsageError(f"{what} has {setting}={value!r}. Give True or False.")
        if setting == "not_applied" and not (isinstance(value, bool) or _are_texts(value)):
            raise UsageError(
                f"{what} has not_applied={value!r}. Give True, or a list of the words in those "
                "of its errors that leave nothing written."
            )


def _are_texts(value: Any) -> bool:
    is_list = isinstance(value, list | tuple)
    return is_list and all(isinstance(each, str) and each.strip() for each in value)


def for_tool(server: str, policies: Mapping[str, Policy], tool: Mapping[str, Any]) -> Policy:
    own = policies.get(tool["name"], {})
    hints = tool.get("annotations")
    read_only = isinstance(hints, Mapping) and hints.get("readOnlyHint") is True
    merged = {"read": read_only, **policies.get(EVERY_TOOL, {}), **own}
    foreign = _FOR_WRITES if merged["read"] else _FOR_READS
    if misplaced := sorted(foreign & own.keys()):
        raise UsageError(
            f"{tool['name']} on {server} is a {'read' if merged['read'] else 'write'}, so "
            f"`{misplaced[0]}` would do nothing. Remove it, or add read={not merged['read']}."
        )
    return cast(Policy, {key: value for key, value in merged.items() if key not in foreign})
