"""The `write` tool."""

from typing import Annotated

from toolberth import Result, Subject, Tool, hookimpl, tool
from toolberth_workspace import Workspace

__all__ = ["write"]


@tool(guidance="For new files and full rewrites.", recovery="resume")
async def write(
    path: Annotated[str, Subject("path")],
    content: Annotated[str, Subject("content")],
    workspace: Workspace,
) -> Result:
    """Create or replace a file, and create the folders above it."""
    data = content.encode()
    await workspace.write(path, data)
    return Result(text=f"Wrote {len(data):,} bytes to {path}.", data={"bytes": len(data)})


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [write]
