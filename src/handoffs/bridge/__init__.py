"""The MCP bridge: it keeps servers running, and serves them to any host."""
