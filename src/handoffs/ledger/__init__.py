"""The append-only record of every run, and the stores that hold it."""
