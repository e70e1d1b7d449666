"""Running git in a repository that nobody has vetted."""

import posixpath
from collections.abc import Sequence

from toolberth import ToolError
from toolberth_workspace import Workspace

# Each of these closes a way for the repository's own files to name a program that git would run.
SETTINGS = [
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "log.showSignature=false",
    "status.submoduleSummary=false",
    "diff.autoRefreshIndex=false",
]
VARIABLES = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
PLAIN = ["color.ui=never", "core.quotePath=false", "diff.noprefix=false", "diff.relative=false"]
FIND_TOP = """folder=$1; until [ -d "$folder/" ]; do folder=${folder%/*}; done
cd "$folder/" && git rev-parse --show-toplevel"""


class Repository:
    def __init__(self, workspace: Workspace, target: str) -> None:
        self._workspace, self.target = workspace, target
        self._settings = [*SETTINGS, *PLAIN]
        self.top = workspace.root

    @classmethod
    async def at(cls, workspace: Workspace, path: str) -> "Repository":
        """The repository that holds the path, which may be a file or have been deleted."""
        self = cls(workspace, await workspace.resolve(path))
        found = await workspace.exec(["sh", "-c", FIND_TOP, "sh", self.target])
        if found.exit_code == 127:
            raise ToolError("git_missing", "git is not installed in this environment.")
        if found.exit_code:
            raise ToolError("not_a_repository", found.stderr.decode(errors="replace").strip())
        self.top = found.stdout.decode(errors="replace").removesuffix("\n")
        for key in (await self.git("config", "--list", "--name-only", "-z")).split("\0"):
            if key.startswith("filter."):
                if "=" in key:
                    raise ToolError(
                        "denied", "The repository has a filter that cannot be disabled."
                    )
                self._settings.append(f"{key}=")
        return self

    async def git(self, *arguments: str) -> str:
        settings = [word for setting in self._settings for word in ("-c", setting)]
        options = ["-C", self.top, "--no-pager", "--literal-pathspecs", *settings]
        done = await self._workspace.exec(["git", *options, *arguments], env=VARIABLES)
        if done.timed_out:
            raise ToolError("timeout", "git took too long.", status="timeout")
        if done.exit_code:
            raise ToolError("git_failed", done.stderr.decode(errors="replace").strip())
        return done.stdout.decode(errors="replace")

    def allows(self, names: Sequence[str]) -> list[bool]:
        return self._workspace.allows(posixpath.join(self.top, name) for name in names)
