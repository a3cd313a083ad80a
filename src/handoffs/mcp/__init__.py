"""MCP servers as sources and effects, over a stdio client that passes raw messages."""

from handoffs.mcp.errors import ToolError
from handoffs.mcp.policy import Policy, ReadBack
from handoffs.mcp.servers import Server, servers

__all__ = ["Policy", "ReadBack", "Server", "ToolError", "servers"]
