"""Telling requests that are meant for a local server from those that a web page has aimed at it."""

from __future__ import annotations

import functools
from urllib.parse import urlsplit

_NAMES = ("localhost", "127.0.0.1", "::1")


def is_loopback(name: str | None) -> bool:
    return name in _NAMES


@functools.lru_cache(maxsize=64)
def refusal(host: str | None, origin: str | None, any_host: bool = False) -> str | None:
    """Why a request with these Host and Origin headers gets 403, if it does.

    A page that points its own name at 127.0.0.1 shows that name in Host. Any other page, even one
    on another port of this machine, shows itself in Origin. Any port will do in Host, for tunnels.
    """
    try:
        name = urlsplit(f"//{host}").hostname if host and "@" not in host else None
    except ValueError:
        name = None
    if not (any_host or is_loopback(name)):
        return "The Host header does not name this machine. Use 127.0.0.1 or localhost."
    if origin is not None and origin != f"http://{host}":
        return "Requests from other web pages are refused. Send no Origin header, or this one."
    return None
