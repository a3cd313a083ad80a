"""What the server needs from each wire API, and the pieces that they share."""

import hashlib
import json
import math
import uuid
from dataclasses import dataclass, field

from tests.providers.entries import Call

THOUGHT = "Let me think."
BYTES_PER_TOKEN = 4

# A stream yields this after each piece of the answer. It stalls or breaks at the first.
MIDWAY = object()


@dataclass
class Request:
    """A request as it came, and its parts in a form that is the same for every API."""

    api: str
    path: str
    body: dict = field(repr=False)
    headers: dict = field(repr=False)  # the names are in lower case
    model: str = ""
    streamed: bool = False
    max_tokens: int | None = None
    tools: list = field(default_factory=list)
    system: str = ""
    messages: list = field(default_factory=list)
    call_ids: list = field(default_factory=list)  # of the calls in the conversation, in order
    violation: str | None = None

    @property
    def results(self):
        return [text for role, text in self.messages if role == "tool"]

    @property
    def turn(self):
        return sum(role == "assistant" for role, _ in self.messages)

    def add(self, role, text):
        if role in ("system", "developer"):
            self.system = "\n\n".join(filter(None, [self.system, text]))
        else:
            self.messages.append((role, text))


@dataclass
class Usage:
    """Tokens. `input` leaves out those that were read from the cache or written to it."""

    input: int = 100
    output: int = 10
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0

    @property
    def billed_input(self):
        writes = 1.25 * self.cache_write_5m + 2 * self.cache_write_1h
        return self.input + writes + self.cache_read / 10


@dataclass
class Reply:
    """What the model says: texts and calls, in order, and the kind of its `Ending`, if any."""

    parts: list
    ending: str | None
    usage: Usage
    thinks: bool

    @property
    def text(self):
        return "".join(each for each in self.parts if isinstance(each, str))

    @property
    def calls(self):
        return [each for each in self.parts if isinstance(each, Call)]


class Violation(Exception):
    """A request broke a rule. `details` are further fields of the provider's error."""

    def __init__(self, message, **details):
        super().__init__(message)
        self.details = details


class Api:
    """One wire API. Each `Provider` has its own instance, so it can remember earlier requests."""

    name = None
    path = None  # a pattern that finds this API's requests
    endings = ("cut_off", "filtered", "refused", "malformed", "empty")

    def read(self, request):
        """Fill in the request's common form from its body."""
        raise NotImplementedError

    def check(self, request, thinks):
        """Raise a `Violation` for the first rule that the request breaks."""
        raise NotImplementedError

    def count(self, request):
        return Usage(input=tokens_in(request.body))

    def reply(self, request, reply):
        """The body of an unstreamed response."""
        raise NotImplementedError

    def stream(self, request, reply):
        """The events of a streamed response."""
        raise NotImplementedError

    def error(self, status, message, **details):
        """The body of an HTTP error."""
        raise NotImplementedError

    def scripted_error(self, request, entry):
        """The status, body and headers for an `Error`."""
        raise NotImplementedError

    def error_in_body(self, request, error):
        """The body of a 200 that reports this error body."""
        return error

    def error_in_stream(self, request, error, sent):
        """The events that report this error body, after the events in `sent`."""
        return [error]

    def frame(self, event):
        """An event as server-sent text. It is named for its type, if it has one."""
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"


def new_id(prefix):
    return prefix + uuid.uuid4().hex[:24]


def id_of(call, prefix):
    return new_id(prefix) if call.id is None else call.id


def arguments_of(call):
    """The call's arguments, or None if they are not a JSON object."""
    try:
        arguments = json.loads(call.arguments)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def text_of(content):
    """The text in a message's content, which is a string, a list of parts or None."""
    if isinstance(content, str):
        return content
    return "\n\n".join(each["text"] for each in content or () if each.get("text"))


def pieces(text):
    """The text in up to three pieces, for a stream."""
    size = math.ceil(len(text) / 3) or 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def tokens_in(value):
    return math.ceil(len(json.dumps(value, ensure_ascii=False).encode()) / BYTES_PER_TOKEN)


def digest(value, sort_keys=True):
    return hashlib.sha256(json.dumps(value, sort_keys=sort_keys).encode()).hexdigest()[:32]


def for_model(table, model, default=None):
    """The table's value for the longest key that the model's name starts with."""
    return table.get(max(filter(model.startswith, table), key=len, default=None), default)


def first_repeat(values):
    return next((each for place, each in enumerate(values) if each in values[:place]), None)


def subschemas(schema, path=()):
    """A JSON schema and each schema inside it, with its path."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    for key in ("properties", "$defs", "definitions"):
        for name, inner in (schema.get(key) or {}).items():
            yield from subschemas(inner, (*path, key, name))
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        for place, inner in enumerate(schema.get(key) or ()):
            yield from subschemas(inner, (*path, key, str(place)))
    for key in ("items", "additionalProperties"):
        yield from subschemas(schema.get(key), (*path, key))
