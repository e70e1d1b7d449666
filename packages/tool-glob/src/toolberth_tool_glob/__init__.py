"""The `glob` tool."""

from typing import Annotated

from pydantic import Field
from toolberth import Result, Settings, Subject, Tool, hookimpl, tool
from toolberth_workspace import Workspace

__all__ = ["GlobSettings", "glob"]


class GlobSettings(Settings):
    limit: int = Field(default=100_000, ge=1)
    """The most paths in one answer, whatever the model asks for."""


@tool(
    guidance="*.md looks in one folder, **/*.md in all, and *.{js,ts} for both kinds.",
    recovery="repeat",
    read_only=True,
    timeout=120,
)
async def glob(
    pattern: Annotated[str, Field(min_length=1, max_length=1000)],
    workspace: Workspace,
    settings: GlobSettings,
    path: Annotated[str, Subject("path")] = ".",
    limit: Annotated[int, Field(ge=1)] = 500,
) -> Result:
    """Find files by name. Those that .gitignore names are skipped, unless path is among them."""
    found = await workspace.glob(pattern, path=path, limit=min(limit, settings.limit))
    paths = [entry.path for entry in found.entries]
    lines = list(paths) or ["No files match."]
    if found.more:
        lines.append(f"[Only the first {len(paths)}. Narrow the pattern, or raise limit.]")
    if found.skipped:
        lines.append(f"[Skipped: {', '.join(found.skipped)}.]")
    data = {"paths": paths, "more": found.more, "skipped": found.skipped}
    return Result(text="\n".join(lines), data=data)


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [glob]
