"""Why a model gave no usable reply, in the same terms for every provider and framework.

An error can arrive as an HTTP status, in the body of a 200, or as an event of a stream, and each
framework wraps it in classes of its own. Only the status and the provider's words survive all of
those, so they are what is classified.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from handoffs.core.outcomes import Status, Stop
from handoffs.core.secrets import Secrets
from handoffs.runtime.faults import http_status, retry_after

TRANSIENT = ("rate_limited", "unavailable", "timeout")
_DETAIL_CHARS = 500
_SEARCHED_CHARS = 10_000
_CAUSES_SEARCHED = 5
_SHORTEST_KEY = 8  # local servers take a word such as "ollama" for one
_LATER = "Try again later."

# By reason code: what happened to the model, and the next step.
_MESSAGES = {
    "no_quota": ("is out of quota", "Check the account."),
    "context_full": (
        "cannot hold this conversation",
        "Split the task, or have its tools return less.",
    ),
    "content_filter": ("was stopped by a content filter, or refused", "Reword the task."),
    "cut_off": ("was cut off", "Raise its `max_tokens` or the budget, or ask for less."),
    "malformed_call": ("made a tool call that cannot be read", "Try again, or use another model."),
    "empty_reply": ("gave an empty reply", _LATER),
    "rate_limited": ("was rate-limited", _LATER),
    "timeout": ("gave no answer in time", "Try again, or raise its `request_timeout`."),
    "unavailable": ("is unavailable", _LATER),
    "wrong_use": ("cannot be used like this", "Check its key, its name and its settings."),
    "model_error": ("failed", "Fix the cause, or try again later."),
}


def _patterns(**by_code: str) -> dict[str, re.Pattern[str]]:
    return {code: re.compile(pattern, re.IGNORECASE) for code, pattern in by_code.items()}


_BROKE_OFF = re.compile(r"IncompleteStream|stream ended before")
# An error is classified by the first of these three tables that has a match.
_WORDS_OVER_STATUS = _patterns(
    no_quota=r"insufficient_quota|billing_|credit.balance|spend_limit|usage.limit"
    r"|QuotaExceededError|quota_?id\W+\w*PerDay",
    context_full=r"context_length_exceeded|ContextWindowExceeded|ContextOverflow"
    r"|maximum context length|exceed\w*[ _](?:the |available |max )*context|(?:prompt|input) is too"
    r" long|input token count.{0,40}exceeds|reduce the length of the messages|request_too_large",
    content_filter=r"ContentFilter|content_filter\W|content_policy_violation",
    cut_off=r"LengthFinishReason",
    wrong_use=r"API_KEY_INVALID|API key not valid",
)
_STATUSES = {
    **dict.fromkeys((401, 403, 404), "wrong_use"),
    **dict.fromkeys((409, *range(500, 600)), "unavailable"),
    **dict.fromkeys((408, 504), "timeout"),
    402: "no_quota",
    429: "rate_limited",
}
_WORDS_WITHOUT_STATUS = _patterns(
    rate_limited=r"rate.?limit|RESOURCE_EXHAUSTED|too.many.requests",
    timeout=r"Timeout|DEADLINE_EXCEEDED",
    unavailable=r"overloaded|unavailable|server.?error|\bapi_error|Connect|ProtocolError|ReadError"
    rf"|PayloadError|\bINTERNAL\b|{_BROKE_OFF.pattern}",
    wrong_use=r"authentication|permission_(?:error|denied)|not_?found|invalid_api_key|UserError"
    r"|OpenAI rejects tools",
    # The last is how some clients fail on a 200 that holds no reply.
    empty_reply=r"EmptyResponse|has no choices|no generation|'NoneType' object is not iterable",
)
_STATUS_IN_BODY = re.compile(r"""\bcode['"]?[:=] ?['"]?([45]\d\d)\b""")
_NEVER_SENT = re.compile(
    r"ConnectError|ConnectTimeout|ConnectionRefused|ConnectorError|UserError|OpenAI rejects"
)

# By the provider's own word for how a reply ended.
_ENDINGS = _patterns(
    content_filter=r"content_filter|refusal|safety|recitation|blocklist|prohibited|spii|guardrail",
    cut_off=r"length|max_(?:output_)?tokens|context_window|incomplete",
    malformed_call=r"malformed|unexpected_tool_call",
    unavailable=r"error|failed|interrupted",
)


class ModelFailure(Stop):
    """One request to a model failed. If it `is_free`, the provider has charged nothing for it."""

    is_free = False
    may_be_the_stream = False  # a server that cannot stream would fail a request like this

    def __init__(
        self, code: str, model: str, detail: str = "", wait_s: float | None = None, now: float = 0
    ) -> None:
        what, advice = _MESSAGES[code]
        if wait_s is not None:
            at = datetime.fromtimestamp(now + min(wait_s, 1e9), UTC)
            advice = f"Try again in {wait_s:g} s, at {at:%H:%M:%S} UTC."
        status: Status = "unknown" if code == "timeout" else "failed"
        detail = f" ({detail})" if detail else ""
        super().__init__(status, code, f"The model {model} {what}{detail}. {advice}", wait_s)


class BrokeOff(ConnectionError):
    """A stream closed with no word of how its reply ended, and the client took it for whole."""

    def __init__(self) -> None:
        super().__init__("the stream ended before its reply did")


class ErrorContext(NamedTuple):
    """What it takes to word an error. Some servers repeat a key that they refuse."""

    model: str
    keys: Iterable[object]
    secrets: Secrets
    now: float


def failure_for(error: BaseException, context: ErrorContext) -> ModelFailure:
    """An exception from a provider's client or from a framework, classified."""
    chain = list(_with_causes(error))
    words = " ".join(map(_words_of, chain))
    answered = next(filter(http_status, chain), error)  # a framework's own error may hide it
    status = http_status(answered)
    if status is None and (found := _STATUS_IN_BODY.search(words)):
        status = int(found[1])
    code = _first_match(_WORDS_OVER_STATUS, words) or (
        _STATUSES.get(status) if status else _first_match(_WORDS_WITHOUT_STATUS, words)
    )
    waits = (retry_after(each, context.now) for each in chain if code in TRANSIENT)
    wait_s = next((each for each in waits if each is not None), None)

    keys = (key for key in context.keys if isinstance(key, str) and len(key) >= _SHORTEST_KEY)
    said = Secrets(known=keys).withhold(str(answered) or type(answered).__name__)
    detail = context.secrets.scrub(said, _DETAIL_CHARS).rstrip(".")
    failure = ModelFailure(code or "model_error", context.model, detail, wait_s, context.now)
    was_refused = bool(status) or code in ("rate_limited", "no_quota", "context_full")
    failure.is_free = (was_refused and code != "timeout") or bool(_NEVER_SENT.search(words))
    failure.may_be_the_stream = code in (None, "empty_reply") or bool(_BROKE_OFF.search(words))
    return failure


def fault_in(ending: str) -> str | None:
    """The reason code for a reply that ended like this, unless it is whole."""
    return _first_match(_ENDINGS, ending)


def _first_match(patterns: dict[str, re.Pattern[str]], text: str) -> str | None:
    return next((code for code, pattern in patterns.items() if pattern.search(text)), None)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_CAUSES_SEARCHED):
        if error is not None:
            yield error
            error = error.__cause__


def _words_of(error: BaseException) -> str:
    classes = [each.__name__ for each in type(error).__mro__]
    fields = [getattr(error, name, None) for name in ("code", "type", "body")]
    return " ".join(map(str, [*classes, *filter(None, fields), error]))[:_SEARCHED_CHARS]
