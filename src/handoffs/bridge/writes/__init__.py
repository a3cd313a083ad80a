"""Tool calls that write, each made at most once."""
