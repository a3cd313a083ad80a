"""The pytest plugin: the `crashes` fixture and its `--crash-at` option.

pytest imports this in every project that has handoffs installed. It is therefore shipped as the
top-level module `pytest_handoffs`, which loads nothing of handoffs until a test asks for the
fixture. An editable install holds a copy, so install again after changing this file.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from handoffs.testing.crashes import Crashes


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("handoffs").addoption(
        "--crash-at",
        metavar="POINT",
        help="have the `crashes` fixture try only this crash point, such as after-commit-3",
    )


@pytest.fixture
def crashes(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Crashes]:
    """Kill a flow at every commit and around every effect, resume it, and judge its writes."""
    from handoffs.testing.crashes import Crashes

    test = request.config.cwd_relative_nodeid(request.node.nodeid)
    fixture = Crashes(
        tmp_path_factory.mktemp("crashes"),
        only=request.config.getoption("--crash-at"),
        command=f"pytest {shlex.quote(str(test))}",
    )
    yield fixture
    if fixture.unawaited:
        message = "crashes.run(...) was never awaited. Add `await`, or use crashes.run_sync(...)."
        pytest.fail(message, pytrace=False)
