"""The `grep` tool."""

from typing import Annotated

from pydantic import Field
from toolberth import Context, Result, Settings, Subject, Tool, hookimpl, tool
from toolberth_workspace import Workspace

__all__ = ["GrepSettings", "grep"]


class GrepSettings(Settings):
    limit: int = Field(default=10_000, ge=1)
    """The most matching lines in one answer, whatever the model asks for."""


@tool(
    guidance="The pattern is a Python regular expression, so escape ( [ and . to find them.",
    recovery="repeat",
    read_only=True,
    timeout=120,
)
async def grep(
    pattern: Annotated[str, Field(min_length=1, max_length=10_000)],
    workspace: Workspace,
    ctx: Context,
    settings: GrepSettings,
    path: Annotated[str, Subject("path")] = ".",
    glob: Annotated[str | None, Field(max_length=1000, description="Such as *.py")] = None,
    ignore_case: bool = False,
    context: Annotated[int, Field(ge=0, le=100, description="Lines around each match.")] = 0,
    limit: Annotated[int, Field(ge=1)] = 200,
) -> Result:
    """Find lines in files. Skips binary files, links, .git and what .gitignore names."""
    limit = min(limit, settings.limit)
    found = await workspace.grep(
        pattern, path=path, glob=glob, ignore_case=ignore_case, context=context, limit=limit
    )
    lines, matches = [], []
    for line in found.lines:
        start, end = line.cut
        text = "…" * start + ctx.secrets.mask(line.text, cut_start=start, cut_end=end) + "…" * end
        lines.append((":" if line.match else "-").join((line.path, str(line.line), text)))
        if line.match:
            matches.append({"path": line.path, "line": line.line, "text": text})
    if found.more:
        lines.append(f"[Only the first {limit} matches. Narrow the search, or raise limit.]")
    nothing = "No matches. Binary files, links and ignored files were skipped; name one as path."
    return Result(text="\n".join(lines) or nothing, data={"matches": matches, "more": found.more})


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [grep]
