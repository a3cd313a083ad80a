"""What a script can hold, besides text, a typed answer, an HTTP status and a function."""

import json
import threading
from typing import NamedTuple

KEY = "key-of-no-known-shape"


class Call(NamedTuple):
    """A tool call. `arguments` is JSON text, so it can be broken. With no id it gets a new one."""

    name: str
    arguments: str = "{}"
    id: str | None = None


def call(tool, /, **arguments):
    return Call(tool, json.dumps(arguments))


class Ending(NamedTuple):
    """A reply that stops badly: cut_off, filtered, refused, paused, malformed or empty.

    Only Anthropic pauses. In place of the text there can be a call or a list.
    """

    kind: str
    text: object = "Half"


class Error(NamedTuple):
    """A provider's own error: rate_limit, overloaded, server, quota, context, key or no_model.

    `retry_after` is in seconds. `where` is "status" for an HTTP error, "body" for an error inside
    a 200, or "stream" for one that comes after some text, if the request is streamed.
    """

    kind: str
    retry_after: float | None = None
    where: str = "status"


class Drop(NamedTuple):
    """The connection closes with no reply, or after some text if the request is streamed."""


class Unfinished(NamedTuple):
    """A stream of `entry` that closes cleanly midway, as a proxy's may. Unstreamed, a `Drop`."""

    entry: object = "Half of a reply"


class Slow(NamedTuple):
    """`entry`, held back until the event is set. A stream sends its first piece before it waits."""

    entry: object
    until: threading.Event


class Raw(NamedTuple):
    """This response exactly, as JSON, even if the request is streamed."""

    status: int = 200
    body: object = None
    headers: dict | None = None
