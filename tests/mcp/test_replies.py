import pytest

from handoffs.mcp.errors import NoAnswer, PushBack, ToolError
from handoffs.mcp.replies import error_for

READINGS = {
    TimeoutError: [
        "Request timed out",
        "httpx.ReadTimeout",
        "ETIMEDOUT",
        "i/o timeout",
        "HTTP 504",
    ],
    NoAnswer: [
        "read ECONNRESET",
        "socket hang up",
        "Connection was closed by the peer",
        "Request failed with status code 502",
        "POST https://api.example/issues: 503 []",
        "HTTP 500: rate limit exceeded",
        "MCP error -32602: Output validation error",
        "Error executing tool send",
        "",
    ],
    PushBack: ["API rate limit exceeded. Retry after 3 s", "status 429"],
    ToolError: [
        "ENOENT: no such file or directory, open '/srv/timeout.py'",
        "Issue 503 not found",
        "Syntax error at main.py:502",
        "Access denied",
    ],
}


@pytest.mark.parametrize(("kind", "text"), [(k, it) for k, all in READINGS.items() for it in all])
def test_an_error_reply_is_read_by_its_words(kind, text):
    assert type(error_for(text, None, {"path": "timeout.py"})) is kind


def test_codes_count_too():
    assert type(error_for("oops", -32603, {})) is NoAnswer
    assert type(error_for("timeout must be a number", -32602, {})) is ToolError
