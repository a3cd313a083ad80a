"""A server on the official SDK, which keeps to the era of the first request that it sees."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("sums")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def send() -> str:
    raise TimeoutError


server.run()
