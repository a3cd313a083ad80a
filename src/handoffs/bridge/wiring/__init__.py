"""Pointing hosts at the bridge, and back: edits to people's own files."""
