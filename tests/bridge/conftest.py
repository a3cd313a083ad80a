import contextlib

import pytest

from tests.bridge.support import Bridge
from tests.servers import faulty


@pytest.fixture
def serve(tmp_path):
    """Start a real bridge with one faulty server, `s`. Options go in that server's entry."""
    with contextlib.ExitStack() as stack:

        def start(*flags, settings={}, auth=True, **options):  # noqa: B006
            servers = {"s": faulty(tmp_path, *flags) | options}
            return stack.enter_context(Bridge(tmp_path, servers, auth=auth, **settings))

        yield start
