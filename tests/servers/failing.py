"""Servers on the real SDKs whose `charge` writes and then fails in the way that `how` names.

The argument is the SDK: sdk, lowlevel, fastmcp, or limited (FastMCP behind its rate limiter).
"""

import sys
from typing import Annotated

from pydantic import AfterValidator, BaseModel

KIND = sys.argv[1]


class Receipt(BaseModel):
    number: int


def known(order):
    if order == "unknown":
        raise ValueError("no such order")
    return order


Order = Annotated[str, AfterValidator(known)]  # a rule that its JSON schema does not show


def write(order, how, error):
    with open("events", "a") as file:
        print("write", order, file=file)
    if how == "pydantic":
        Receipt(number="none")
    if how not in ("", "ask"):
        raise error(how)


if KIND == "sdk":
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("shop")

    @server.tool()
    async def charge(order: Order, ctx: Context, how: str = "") -> str:
        write(order, how, ToolError)
        if how == "ask":
            await ctx.elicit("Which receipt?", Receipt)
        return "charged"

    server.run()
elif KIND == "lowlevel":
    import anyio
    import mcp_types as types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

    async def list_tools(ctx, params):
        tool = types.Tool(name="charge", input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool])

    async def call_tool(ctx, params):
        write(params.arguments["order"], params.arguments["how"], RuntimeError)

    async def main():
        server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as streams:
            await server.run(*streams, server.create_initialization_options())

    anyio.run(main)
else:
    from fastmcp import FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.middleware.rate_limiting import SlidingWindowRateLimitingMiddleware

    class Limiter(SlidingWindowRateLimitingMiddleware):
        async def on_request(self, context, call_next):
            is_call = context.method == "tools/call"
            return await (super().on_request(context, call_next) if is_call else call_next(context))

    server = FastMCP("shop", middleware=[Limiter(max_requests=1)] if KIND == "limited" else [])

    @server.tool
    def charge(order: Order, how: str = "") -> str:
        write(order, how, ToolError)
        return "charged"

    server.run(show_banner=False)
