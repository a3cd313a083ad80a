"""The MCP bridge beside other bridges, and alone under a long load."""
