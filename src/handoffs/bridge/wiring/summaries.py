"""An entry in one line that is safe to show."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from handoffs.core.credentials import MASK, is_credential_name
from handoffs.core.secrets import Secrets

_LONGEST_ARGUMENT = 200


def summary(entry: Mapping[str, Any]) -> str:
    """Variables and headers are shown by name alone."""
    start = entry.get("command") or entry.get("httpUrl") or entry.get("url")
    words = [str(word) for word in (start, *(entry.get("args") or ()))]
    shown = [
        MASK if _takes_secret(before) else _shown(word)
        for before, word in itertools.pairwise(["", *words])
    ]
    names = [name for key in ("env", "headers", "http_headers") for name in entry.get(key) or ()]
    return " ".join(shown) + (f"  (with {', '.join(names)})" if names else "")


def may_hold_secret(entry: Mapping[str, Any]) -> bool:
    return bool(entry.get("url") or set(entry["env"]) - {"PATH"}) or MASK in summary(entry)


def _takes_secret(option: str) -> bool:
    return option.startswith("-") and (option.lower() == "-p" or is_credential_name(option))


def _shown(word: str) -> str:
    return "..." if len(word) > _LONGEST_ARGUMENT else Secrets().scrub(word, strict=True)
