"""Outcomes, facts, checks and transition tables. Nothing here does I/O."""
