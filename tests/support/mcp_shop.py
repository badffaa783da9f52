"""A real MCP server, for tests. Run it with no arguments for stdio, or with a transport and a port."""

import os
import sys
import time

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="ERROR")
basket = []


@server.tool()
def add(item: str) -> str:
    """Put an item in the basket."""
    if item == "unicorn":
        raise ToolError("we have none")
    basket.append(item)
    return f"basket: {', '.join(basket)}"


@server.tool(name="shop.name")
def name() -> str:
    return os.environ.get("SHOP", "unnamed")


@server.tool()
def buggy() -> str:
    return str(1 / 0)


@server.tool()
def slow() -> str:
    time.sleep(30)
    return "late"


@server.tool()
def die() -> str:
    print("the shop burnt down", file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        server.run(sys.argv[1], port=int(sys.argv[2]))
