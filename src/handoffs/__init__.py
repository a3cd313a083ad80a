"""Checked, durable handoffs for AI agents that touch real systems."""
