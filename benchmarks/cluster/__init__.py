"""Runs on queues: how they fare under faults, and what Temporal adds to their time."""
