"""How a request can fail. What is a `NotApplied` provably wrote nothing; the rest may have."""

from __future__ import annotations

from handoffs.core.effects import NotApplied
from handoffs.core.errors import HandoffsError


class NotSent(HandoffsError, NotApplied, ConnectionError):
    """The server is not running, and the request never left."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class EndedAtStart(NotSent):
    """Its process exited before the handshake was over."""


class ServerLost(HandoffsError, ConnectionError):
    """The server ended with the request unanswered. The message begins with its exit code."""


class NoAnswer(HandoffsError, ConnectionError):
    """The server replied, but only that it failed or could not reach what is behind it."""

    retry_after: float | None = None


class PushBack(HandoffsError):
    """A rate limit, which a tool may meet halfway."""

    status_code = 429  # which is what makes a gate pause


class RateLimited(PushBack, NotApplied):
    """A rate limit that was met before anything was written."""


class ToolError(HandoffsError):
    """A tool's own error, such as "no such file". It may have written first."""


class ToolRefused(ToolError, NotApplied):
    """The tool never ran, or its policy says that this error leaves nothing written."""
