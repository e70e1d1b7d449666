"""Call an MCP server's tool through a session. With `serve`, this program is that server."""

import asyncio
import sys
import tempfile

from mcp.server.mcpserver import MCPServer
from toolberth import Runtime
from toolberth_env_mcp import MCP

server = MCPServer("units", log_level="WARNING")


@server.tool()
def to_fahrenheit(celsius: float) -> float:
    """Convert a temperature."""
    return celsius * 9 / 5 + 32


async def main(folder: str) -> None:
    environments = {"units": MCP(command=(sys.executable, __file__, "serve"))}
    async with Runtime(journal=f"{folder}/journal.db", environments=environments) as runtime:
        session = await runtime.create_session(tools=["*@units"])
        print((await session.call("to_fahrenheit", {"celsius": 100})).text)
        print((await session.call("to_fahrenheit", {"celsius": "hot"})).text)


if "serve" in sys.argv:
    server.run()
else:
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
