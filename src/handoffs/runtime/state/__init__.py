"""Shared state: versioned, written only through `apply`, and read the same way on every resume."""
