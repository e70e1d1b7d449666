"""The `append`, `move`, `delete` and `mkdir` tools."""

import posixpath
from typing import Annotated

from toolberth import Result, Subject, Tool, ToolError, hookimpl, tool
from toolberth_workspace import Workspace

__all__ = ["append", "delete", "mkdir", "move"]

Path = Annotated[str, Subject("path")]

# Each script gets absolute paths as arguments, so no name is read as an option or as shell.
PRELUDE = 'is() { [ -e "$1" ] || [ -L "$1" ]; }; folder() { [ -d "$1" ] && [ ! -L "$1" ]; }; '
MOVE = """is "$1" || exit 64; folder "$2" && exit 65; is "$2" && [ -z "$3" ] && exit 66
mkdir -p "${2%/*}/" && { [ ! -L "$2" ] || rm "$2"; } && mv -f "$1" "$2" """
DELETE = """is "$1" || exit 64
if folder "$1" && [ -z "$2" ]; then [ -z "$(ls -A "$1")" ] || exit 67; fi; rm -rf "$1" """
REFUSALS = {
    64: ("not_found", "{0} does not exist."),
    65: ("exists", "{1} is a folder. Give the whole new path, with the name at its end."),
    66: ("exists", "{1} exists. Set overwrite to replace it."),
    67: ("not_empty", "{0} is a folder with things in it. Set recursive to delete them too."),
}


@tool(recovery="resume")
async def append(
    path: Path, content: Annotated[str, Subject("content")], workspace: Workspace
) -> Result:
    """Add text to the end of a file, which is created if it is missing."""
    data = content.encode()
    await workspace.write(path, data, append=True)
    return Result(text=f"Appended {len(data):,} bytes to {path}.", data={"bytes": len(data)})


@tool(recovery="resume")
async def move(
    source: Path, destination: Path, workspace: Workspace, overwrite: bool = False
) -> Result:
    """Move or rename a file or a folder. Missing parents are created."""
    old, new = await _entry(workspace, source), await _entry(workspace, destination)
    if f"{new}/".startswith(f"{old}/"):
        raise ToolError("invalid_input", f"{source} cannot be moved onto or into itself.")
    inside = await _contents(workspace, old)
    _check(workspace, source, [*inside, *(new + each.removeprefix(old) for each in inside)])
    await _run(workspace, MOVE, [old, new, "y" * overwrite], source, destination)
    return Result(text=f"Moved {source} to {destination}.")


@tool(recovery="resume")
async def delete(path: Path, workspace: Workspace, recursive: bool = False) -> Result:
    """Delete a file, a link or an empty folder; with recursive, a folder and all that is in it."""
    entry = await _entry(workspace, path)
    _check(workspace, path, await _contents(workspace, entry) if recursive else [])
    await _run(workspace, DELETE, [entry, "y" * recursive], path)
    return Result(text=f"Deleted {path}.")


@tool(recovery="resume")
async def mkdir(path: Path, workspace: Workspace) -> Result:
    """Make a folder and its parents."""
    await _run(workspace, 'mkdir -p "$1"', [await workspace.resolve(path, write=True)], path)
    return Result(text=f"{path} is a folder.")


async def _entry(workspace: Workspace, path: str) -> str:
    """The absolute path of the entry itself: for a link, not of what it leads to."""
    real = await workspace.resolve(path, write=True)
    parent, name = posixpath.split(path.rstrip("/"))
    if real != workspace.root and name not in ("", ".", ".."):
        real = posixpath.join(await workspace.resolve(parent or "."), name)
    if f"{workspace.root}/".startswith(real.rstrip("/") + "/"):
        raise ToolError("denied", f"{path} is the workspace itself.")
    _check(workspace, path, [real])
    return real


async def _contents(workspace: Workspace, entry: str) -> list[str]:
    listed = await workspace.exec(["find", entry, "-print0"])
    return listed.stdout.decode(errors="replace").split("\0")[:-1]


def _check(workspace: Workspace, path: str, affected: list[str]) -> None:
    if not all(workspace.allows(affected)):
        raise ToolError("denied", f"{path} is, holds or would become something closed to tools.")


async def _run(workspace: Workspace, script: str, arguments: list[str], *shown: str) -> None:
    done = await workspace.exec(["sh", "-c", PRELUDE + script, "sh", *arguments], timeout=None)
    if done.exit_code in REFUSALS:
        code, message = REFUSALS[done.exit_code]
        raise ToolError(code, message.format(*shown))
    if done.exit_code:
        raise ToolError("io_error", done.stderr.decode(errors="replace").strip())


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [append, move, delete, mkdir]
