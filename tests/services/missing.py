"""What a test does when a service that it needs is not installed."""

import os

import pytest


def give_up(how_to_install):
    """Skip, or fail where every service must be there, as in CI."""
    if os.environ.get("HANDOFFS_REQUIRE_SERVERS"):
        pytest.fail(how_to_install)
    pytest.skip(how_to_install)
