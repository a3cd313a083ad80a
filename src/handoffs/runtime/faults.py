"""Reading an exception as a cause: what kind of failure it was, and when to try again."""

from __future__ import annotations

import asyncio
import contextlib
import math
import re
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Cause, NotCompleted, Reason, Status, Stop
from handoffs.core.payloads import explain
from handoffs.core.secrets import Secrets

_MESSAGE_CHARS = 1000
_TRACE_FRAMES = 12
_OUR_CODE = str(Path(__file__).parent.parent)

_DEFAULT_PAUSE_S = 1.0
_RATE_LIMIT = re.compile(
    r"rate[ _-]?limit(?:ed|[ _](?:\w+ ){0,2}(?:exceeded|reached|hit|error))"
    r"|(?:exceeded|hit|reached) (?:\w+ ){0,3}rate[ _-]?limit|^rate[ _-]?limit\b|too many requests",
    re.IGNORECASE,
)
_UNIT_S = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"\d{1,9}(?:\.\d+)?"
_AMOUNT = rf"({_NUMBER}) ?(ms|milli|min|m(?![a-z])|h|s|d)[a-z]*"
# Amounts such as 1m30.5s, or a bare number of seconds that does not begin a date or a time.
_TRY_AGAIN = re.compile(
    r"(?:retry[ _-]after|(?:try again|retry) in|retrydelay\W)\D{0,3}"
    rf"(?:(?P<amounts>(?:{_AMOUNT} ?){{1,4}})|(?P<bare>(?>{_NUMBER}))(?![-:]\d))"
)
_DEFINITE_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_DEFINITE_STATUSES = (400, 404, 409, 410, 422)


def http_status(error: BaseException) -> int | None:
    """The status in an error of httpx, requests, aiohttp, urllib or a provider's SDK."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def is_definite(error: BaseException) -> bool:
    """Whether an error is the other side's answer, such as "no such file", and not a failure."""
    return isinstance(error, _DEFINITE_ERRORS) or http_status(error) in _DEFINITE_STATUSES


def is_outage(error: BaseException) -> bool:
    """Whether an error, or the one that it was raised from, says that no answer was to be had."""
    return any(
        isinstance(each, ConnectionError | TimeoutError)
        or (http_status(each) or 0) in (408, 429, *range(500, 600))
        for each in (error, error.__cause__)
        if each is not None
    )


def retry_after(error: BaseException, now: float) -> float | None:
    """The seconds that an error asks us to wait, from the error itself or from `Retry-After`."""
    asked = getattr(error, "retry_after", None)
    for holder in (error, getattr(error, "response", None)):
        if asked is None and hasattr(headers := getattr(holder, "headers", None), "get"):
            asked = _asked_in(headers)
    if asked is None:
        return _wait_in_words(_text(error)) if is_rate_limit(error) else None
    with contextlib.suppress(TypeError, ValueError):
        return max(0.0, wait_s) if math.isfinite(wait_s := float(asked)) else None
    with contextlib.suppress(TypeError, ValueError):
        from email.utils import parsedate_to_datetime

        until = parsedate_to_datetime(str(asked))
        return max(0.0, until.replace(tzinfo=until.tzinfo or UTC).timestamp() - now)
    return None


def _asked_in(headers: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError):  # the form of OpenAI, Azure and Anthropic
        return float(headers.get("retry-after-ms")) / 1000
    return headers.get("Retry-After") or headers.get("retry-after")


def _wait_in_words(text: str) -> float | None:
    if not (said := _TRY_AGAIN.search(text.lower())):
        return None
    amounts = re.findall(_AMOUNT, said["amounts"] or f"{said['bare']}s")
    return sum(float(number) * _UNIT_S[unit] for number, unit in amounts)


def push_back(error: BaseException, now: float) -> float | None:
    """For how long an error asks everyone to stay away, if it does."""
    if isinstance(error, NotCompleted):  # that was another step's downstream
        return None
    if isinstance(error, Stop):
        reason = error.cause.reason
        return reason.retry_after or (_DEFAULT_PAUSE_S if reason.code == "rate_limited" else None)
    wait_s = retry_after(error, now)
    return _DEFAULT_PAUSE_S if wait_s is None and is_rate_limit(error) else wait_s


def is_rate_limit(error: BaseException) -> bool:
    return http_status(error) == 429 or bool(_RATE_LIMIT.search(_text(error)))


def _text(error: BaseException) -> str:
    with contextlib.suppress(Exception):  # its `__str__` may itself be broken
        return explain(error) if type(error).__name__ == "ValidationError" else str(error)
    return ""


def describe(error: BaseException, secrets: Secrets) -> str:
    """An error in one short piece of text that holds no secret."""
    text = secrets.for_error(error).scrub(_text(error), _MESSAGE_CHARS).strip().rstrip(".")
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def scrubbed(reason: Reason, secrets: Secrets) -> Reason:
    causes = tuple(scrubbed(each, secrets) for each in reason.causes)
    return msgspec.structs.replace(reason, message=secrets.scrub(reason.message), causes=causes)


def causes_of(error: BaseException, name: str, secrets: Secrets, now: float) -> list[Cause]:
    """Why the step called `name` ended, when it raised this."""
    if isinstance(error, BaseExceptionGroup):
        return [each for inner in error.exceptions for each in causes_of(inner, name, secrets, now)]
    if isinstance(error, Stop):
        return [Cause(error.cause.status, scrubbed(error.cause.reason, secrets))]
    if isinstance(error, NotCompleted):
        # Partial work is not this step's result, and another step's cancel is not its cancel.
        passed_on = error.outcome.status not in ("partial", "canceled")
        return [Cause(error.outcome.status if passed_on else "failed", error.outcome.reason)]
    wait_s = retry_after(error, now)
    status, code, message = _classify(error, name, describe(error, secrets), wait_s is not None)
    if wait_s is not None:
        at = datetime.fromtimestamp(now + min(wait_s, 1e9), UTC)
        message += f" Try again in {wait_s:g} s, at {at:%H:%M:%S} UTC."
    return [Cause(status, Reason(code, message, (), wait_s, secrets.scrub(_trace(error))))]


def _classify(error: BaseException, name: str, text: str, timed: bool) -> tuple[Status, str, str]:
    later = "" if timed else " Try again later."
    status = http_status(error) or 0
    if isinstance(error, UsageError):
        return "failed", "wrong_use", f"In {name}: {text.partition(': ')[2]}."
    if is_rate_limit(error):
        return "failed", "rate_limited", f"{name} was rate-limited ({text}).{later}"
    if isinstance(error, TimeoutError) or status in (408, 504):
        return "unknown", "timeout", f"{name} got no answer in time ({text}).{later}"
    if isinstance(error, ConnectionError) or status >= 500:
        return "failed", "unavailable", f"{name} could not reach what it needs ({text}).{later}"
    if isinstance(error, asyncio.CancelledError):
        return "failed", "crashed", f"{name} awaited a task that was canceled. Check its code."
    return "failed", "crashed", f"{name} raised {text}. Fix the cause, then run it again."


def _trace(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OUR_CODE)]
    return "\n".join(
        f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in theirs[-_TRACE_FRAMES:]
    )
