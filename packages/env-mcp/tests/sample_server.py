"""An MCP server for the tests: over stdio, or over HTTP on the socket whose descriptor is given."""

import asyncio
import base64
import os
import subprocess
import sys
from pathlib import Path

import mcp_types as types
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

server = MCPServer("sample", log_level="ERROR")


class Point(BaseModel):
    x: int
    y: int


@server.tool(name="geometry.flip")
def flip(point: Point) -> Point:
    """Swap the coordinates."""
    return Point(x=point.y, y=point.x)


@server.tool(name="long_" * 16)
def long_name() -> str:
    return "reached"


@server.tool()
def about(ctx: Context) -> dict[str, object]:
    tenant = (ctx.headers or {}).get("x-tenant")
    return {"pid": os.getpid(), "env": dict(os.environ), "tenant": tenant}


@server.tool()
def report(size: int) -> types.EmbeddedResource:
    blob = base64.b64encode(b"%PDF-" + bytes(size)).decode()
    file = types.BlobResourceContents(uri="file:///a.pdf", mime_type="application/pdf", blob=blob)
    return types.EmbeddedResource(resource=file)


@server.tool()
def fail(protocol: bool) -> str:
    raise MCPError(-32050, "Out of order") if protocol else ToolError("No such city")


@server.tool()
def start_child() -> int:
    return subprocess.Popen(["sleep", "100"]).pid


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def wait(notes: str) -> str:
    try:
        Path(notes).write_text("waiting")
        await asyncio.Event().wait()
    finally:
        Path(notes).write_text("cancelled")


if __name__ == "__main__":
    if sys.argv[1:]:
        app = server.streamable_http_app()
        app.router.routes += server.sse_app().routes
        uvicorn.run(app, fd=int(sys.argv[1]), log_level="error")
    else:
        server.run()
