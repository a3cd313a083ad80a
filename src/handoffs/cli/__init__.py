"""The `handoffs` command."""
