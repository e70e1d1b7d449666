"""The `git_status`, `git_diff` and `git_log` tools."""

from itertools import compress
from typing import Annotated

from pydantic import Field
from toolberth import Result, Subject, Tool, hookimpl, tool
from toolberth_workspace import Workspace

from ._repository import Repository

__all__ = ["git_diff", "git_log", "git_status"]

Path = Annotated[str, Subject("path")]
# Not an option, and not `HEAD:file`, which would read a file around the path policy.
Revision = Annotated[str | None, Field(pattern=r"^[\w@][\w@./~^{}-]*$", max_length=200)]

# Looking inside a submodule would run git again, under that repository's own configuration.
COMPARING = ["--no-renames", "--ignore-submodules=dirty"]
DIFF = ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short", *COMPARING]


@tool(read_only=True, recovery="repeat")
async def git_status(workspace: Workspace, path: Path = ".") -> Result:
    """Show the branch, and the files that are changed, staged or untracked."""
    repository = await Repository.at(workspace, path)
    listed = await repository.git(
        "status", "--porcelain", "--branch", "-z", *COMPARING, "--", repository.target
    )
    branch, *lines = listed.split("\0")[:-1]
    lines = list(compress(lines, repository.allows([line[3:] for line in lines])))
    files = [{"status": line[:2], "path": line[3:]} for line in lines]
    text = "\n".join([branch, *(lines or ["Nothing has changed."])])
    return Result(text=text, data={"branch": branch.removeprefix("## "), "files": files})


@tool(read_only=True, recovery="repeat")
async def git_diff(
    workspace: Workspace, path: Path = ".", staged: bool = False, revision: Revision = None
) -> Result:
    """Show the unstaged changes, the staged ones, or those since a revision or in a range a..b."""
    repository = await Repository.at(workspace, path)
    which = ["--cached"] * staged
    for name in (
        (await repository.git("rev-parse", revision, "--")).split()[:-1] if revision else ()
    ):
        await repository.git("rev-parse", "--verify", f"{name.lstrip('^')}^{{commit}}")
    which += [revision] if revision else []
    names = await repository.git(*DIFF, "--name-only", "-z", *which, "--", repository.target)
    changed = names.split("\0")[:-1]
    shown = list(compress(changed, repository.allows(changed)))
    # The argument list has a limit, so where names must be given they go in batches.
    batches = [shown[start : start + 200] for start in range(0, len(shown), 200)]
    patches = [
        await repository.git(*DIFF, *which, "--", *batch)
        for batch in ([[repository.target]] if shown == changed else batches)
    ]
    text = "".join(patches) or "There are no changes.\n"
    if hidden := len(changed) - len(shown):
        text += f"[{hidden} changed files are closed to tools, and left out.]"
    return Result(text=text, data={"files": shown})


@tool(read_only=True, recovery="repeat")
async def git_log(
    workspace: Workspace,
    path: Path = ".",
    revision: Revision = None,
    limit: Annotated[int, Field(ge=1, le=1000)] = 20,
) -> Result:
    """List the latest commits, of the whole repository or of one path."""
    repository = await Repository.at(workspace, path)
    only = [repository.target] * (repository.target != repository.top)
    layout = ["-z", "--date=short", "--format=%h%x00%ad%x00%an%x00%s", f"--max-count={limit + 1}"]
    fields = (await repository.git("log", *layout, revision or "HEAD", "--", *only)).split("\0")
    rows = [fields[start : start + 4] for start in range(0, len(fields) - 1, 4)]
    lines = [f"{hash} {date} {author}: {subject}" for hash, date, author, subject in rows[:limit]]
    lines += ["[There are more. Raise limit, or start from an older revision.]"] * (
        len(rows) > limit
    )
    keys = ("hash", "date", "author", "subject")
    commits = [dict(zip(keys, row, strict=True)) for row in rows[:limit]]
    return Result(text="\n".join(lines) or "There are no commits.", data={"commits": commits})


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [git_status, git_diff, git_log]
