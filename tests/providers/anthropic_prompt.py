"""An Anthropic request as one run of blocks, and the cache that is keyed on its prefixes."""

from typing import NamedTuple

from tests.providers.api import Usage, Violation, digest, for_model, tokens_in

MAX_BREAKPOINTS = 4
LOOK_BACK = 20
THINKING = ("thinking", "redacted_thinking")

USUAL_MIN_CACHED_TOKENS = 1024
MIN_CACHED_TOKENS = {
    "claude-3-5-haiku": 2048,
    "claude-haiku-4-5": 4096,
    "claude-opus-4-5": 4096,
    "claude-opus-4-6": 4096,
    "claude-opus-4-7": 2048,
    "claude-fable-5": 512,
    "claude-haiku-5-5": 512,
    "claude-mythos-5": 512,
    "claude-opus-5": 512,
    "claude-sonnet-5-5": 512,
}


class Block(NamedTuple):
    path: str  # as the API's errors name it
    role: str  # "tools" for a tool's definition
    fields: dict

    @property
    def type(self):
        return self.fields.get("type")

    @property
    def is_in_messages(self):
        return self.path.startswith("messages")

    @property
    def meaning(self):
        """What the model sees: no cache marker, and one spelling of what has several."""
        fields = {
            key: as_blocks(value) if key == "content" else value
            for key, value in sorted(self.fields.items())
            if key not in ("cache_control", "caller") and value not in (None, False)
        }
        return [self.role, fields]


def as_blocks(content):
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def blocks_of(body):
    """The prompt in the order in which the model reads it. A deferred tool is not in it."""
    tools = [each for each in body.get("tools") or () if not each.get("defer_loading")]
    parts = [("tools", "tools", tools), ("system", "system", body.get("system"))]
    for place, message in enumerate(body["messages"]):
        parts.append((f"messages.{place}.content", message["role"], message["content"]))
    return [
        Block(f"{path}.{place}", role, fields)
        for path, role, content in parts
        for place, fields in enumerate(as_blocks(content))
    ]


def breakpoints(body, blocks):
    """The time to live of each breakpoint, by the place of its block, in order."""
    marks = {place: each.fields.get("cache_control") for place, each in enumerate(blocks)}
    cacheable = [place for place, each in enumerate(blocks) if each.type not in THINKING]
    if cacheable and not marks[cacheable[-1]]:
        marks[cacheable[-1]] = body.get("cache_control")
    return {place: mark.get("ttl", "5m") for place, mark in marks.items() if mark}


def check_breakpoints(body, blocks):
    marks = breakpoints(body, blocks)
    if len(marks) > MAX_BREAKPOINTS:
        raise Violation(
            f"A maximum of {MAX_BREAKPOINTS} blocks with cache_control may be provided. "
            f"Found {len(marks)}."
        )
    earlier_ttl = None
    for place, ttl in marks.items():
        block = blocks[place]
        if block.type in THINKING:
            why = "Extra inputs are not permitted"
            raise Violation(f"{block.path}.{block.type}.cache_control: {why}")
        if (earlier_ttl, ttl) == ("5m", "1h"):
            raise Violation(
                f"{block.path}.cache_control.ttl: a ttl='1h' cache_control block must not come "
                "after a ttl='5m' cache_control block."
            )
        earlier_ttl = ttl


class PromptCache:
    """Prefixes are written at breakpoints, and read there or a little before. None expires."""

    def __init__(self):
        self._written = set()

    def use(self, body):
        blocks = blocks_of(body)
        prefixes = list(prefixes_of(body, blocks))
        least = for_model(MIN_CACHED_TOKENS, body["model"], USUAL_MIN_CACHED_TOKENS)
        marks = breakpoints(body, blocks)
        hits = [
            prefix.tokens
            for place in marks
            for prefix in prefixes[: place + 1]
            if prefixes[place].position - prefix.position < LOOK_BACK
            and prefix.key in self._written
        ]
        read = cached = max(hits, default=0)
        writes = {"5m": 0, "1h": 0}
        for place, ttl in marks.items():
            prefix = prefixes[place]
            if prefix.tokens >= least:
                self._written.add(prefix.key)
                writes[ttl] += max(prefix.tokens - cached, 0)
                cached = max(cached, prefix.tokens)
        return Usage(
            input=prefixes[-1].tokens - cached,
            cache_read=read,
            cache_write_5m=writes["5m"],
            cache_write_1h=writes["1h"],
        )


class Prefix(NamedTuple):
    key: str
    tokens: int
    position: int  # as the look-back counts


def prefixes_of(body, blocks):
    """The prefix that ends with each block."""
    key = digest([body["model"], [each.meaning for each in blocks if each.role == "tools"]])
    settings = [body.get("tool_choice") or {"type": "auto"}, body.get("thinking")]
    tokens, position, previous = 0, 0, None
    for block in blocks:
        # The order of the keys in a schema or a call's input is part of the prompt.
        meaning = digest(block.meaning, sort_keys=False)
        key = digest([key, meaning, block.is_in_messages and settings])
        tokens += tokens_in(block.meaning)
        # Parallel calls take one position between them, and so do their results.
        position += not (block.type == previous and previous in ("tool_use", "tool_result"))
        previous = block.type
        yield Prefix(key, tokens, position)
