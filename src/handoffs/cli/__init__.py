"""The `handoffs` command."""

from handoffs.cli.app import main

__all__ = ["main"]
