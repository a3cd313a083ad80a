"""Durable no-op handoffs a second, beside LangGraph and DBOS. Run it with `make bench`."""
