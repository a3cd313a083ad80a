"""An entry in one line that is safe to show."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

from handoffs.core.secrets import CREDENTIAL_NAME, Secrets

_MASK = "<secret>"
_URL = re.compile(r"(?<=://)(?:\S*@)?([^\s/?#]*)(\S*)")
_NAMED_VALUE = re.compile(r"(?<![\w-])([\w-]++)[\"']?(?:[=:]\s*|\s+)")
_RANDOM = re.compile(r"(?<![\w+-])(?=[\w+-]*\d)[\w+-]{20,}")
_LONGEST_ARGUMENT = 200


def summary(entry: Mapping[str, Any]) -> str:
    """Variables and headers are shown by name alone."""
    start = entry.get("command") or entry.get("httpUrl") or entry.get("url")
    words = [str(word) for word in (start, *(entry.get("args") or ()))]
    shown = [
        _MASK if before.startswith("-") and _names_secret(before) else _masked(word)
        for before, word in itertools.pairwise(["", *words])
    ]
    names = [name for key in ("env", "headers", "http_headers") for name in entry.get(key) or ()]
    return " ".join(shown) + (f"  (with {', '.join(names)})" if names else "")


def may_hold_secret(entry: Mapping[str, Any]) -> bool:
    return bool(entry.get("url") or set(entry["env"]) - {"PATH"}) or _MASK in summary(entry)


def _names_secret(name: str) -> bool:
    return name.lower() in ("-p", "pwd") or bool(CREDENTIAL_NAME.search(name.replace("-", "_")))


def _masked(word: str) -> str:
    if len(word) > _LONGEST_ARGUMENT:
        return "..."
    word = _URL.sub(lambda url: url[1] if url[0] == url[1] else f"{url[1]}/{_MASK}", word)
    for found in _NAMED_VALUE.finditer(word):
        if _names_secret(found[1]):
            word = word[: found.end()] + _MASK
            break
    return _RANDOM.sub(_MASK, Secrets(b"").scrub(word))
