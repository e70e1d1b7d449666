"""The `read` tool."""

from typing import Annotated

from pydantic import Field
from toolberth import Context, Media, Result, Settings, Subject, Tool, hookimpl, tool
from toolberth_workspace import Workspace

__all__ = ["ReadSettings", "read"]

PAGE = 29_000
"""Characters in one answer: just under what the session would cut out of the middle."""


class ReadSettings(Settings):
    limit: int | None = Field(default=None, ge=1)
    """The most lines in one answer, whatever the model asks for."""
    line_numbers: bool = True
    max_line_length: int = Field(default=2000, ge=1, le=PAGE)


@tool(
    guidance="The number and tab before each line are not part of the file.",
    recovery="repeat",
    read_only=True,
)
async def read(
    path: Annotated[str, Subject("path")],
    workspace: Workspace,
    ctx: Context,
    settings: ReadSettings,
    offset: Annotated[int, Field(ge=1, description="The first line.")] = 1,
    limit: Annotated[int, Field(ge=1)] = 2000,
) -> Result:
    """Read lines of a text file, or look at an image."""
    limit, width = min(limit, settings.limit or limit, PAGE), settings.max_line_length
    excerpt = await workspace.read(path, offset=offset, limit=limit, width=width)
    if excerpt.image and excerpt.media_type:
        image = Media.of(excerpt.image, excerpt.media_type, path)
        return Result(text=f"{path} is an image.", media=(image,))
    lines = list(excerpt.lines)
    for index in excerpt.cut:
        rest = f" [cut at {width} characters; grep or bash can show the rest]"
        lines[index] = ctx.secrets.mask(lines[index], cut_end=True) + rest
    if settings.line_numbers:
        lines = [f"{number}\t{line}" for number, line in enumerate(lines, offset)]
    text = "\n".join(lines)
    if len(text) > PAGE and (end := text.rfind("\n", 0, PAGE)) > 0:
        text = text[:end]
    count = text.count("\n") + 1 if lines else 0
    more = excerpt.more or count < len(lines)
    if more:
        text += f"\n[There is more. Continue with offset={offset + count}.]"
    elif not lines:
        text = "[The file is empty.]" if offset == 1 else f"[The file ends before line {offset}.]"
    return Result(text=text, data={"lines": count, "more": more})


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [read]
