import msgspec
import pytest

from handoffs.mcp import wire
from handoffs.mcp.client import list_tools


class Pages:
    """A scripted connection: by cursor, a page's one tool and the next cursor."""

    name = "x"

    def __init__(self, pages):
        self._pages = pages

    async def request(self, message, timeout_s):
        tool, cursor = self._pages[wire.member(message.params, "cursor")]
        page = {"tools": [{"name": tool}], "nextCursor": cursor}
        return wire.Message("2.0", 1, result=msgspec.Raw(msgspec.json.encode(page)))


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("a", ""), "": ("b", None)},
        {None: ("a", "2"), "2": ("b", ""), "": ("a", "2")},  # it means "no more" by that
    ],
)
async def test_an_empty_cursor_is_followed_and_no_cursor_twice(pages):
    assert await list_tools(Pages(pages), 1) == [{"name": "a"}, {"name": "b"}]
