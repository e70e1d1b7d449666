"""The `ls` tool."""

from typing import Annotated

from pydantic import Field
from toolberth import Result, Subject, Tool, hookimpl, tool
from toolberth_workspace import Workspace

__all__ = ["ls"]

_MARKS = {"folder": "/", "link": "@"}


@tool(recovery="repeat", read_only=True, timeout=120)
async def ls(
    workspace: Workspace,
    path: Annotated[str, Subject("path")] = ".",
    recursive: bool = False,
    limit: Annotated[int, Field(ge=1, le=100_000)] = 500,
) -> Result:
    """List a folder. Folders end in / and links in @."""
    found = await workspace.ls(path, recursive=recursive, limit=limit)
    lines = [entry.path + _MARKS.get(entry.kind, "") for entry in found.entries]
    if found.more:
        lines.append(f"[Only the first {limit}. List a folder further down, or raise limit.]")
    if found.skipped:
        lines.append(f"[Not entered: {', '.join(found.skipped)}.]")
    return Result(text="\n".join(lines) or "[The folder is empty.]", data=found.model_dump())


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [ls]
