"""Helpers for testing flows."""

from handoffs.testing.clock import JumpClock

__all__ = ["JumpClock"]
