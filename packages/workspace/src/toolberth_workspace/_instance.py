"""What every started workspace has, however its requests travel."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from toolberth import Berth, Capability, Context, Instance

from . import _restoring
from ._checkpoints import Checkpoints
from ._request import Json, Request
from ._workspace import Workspace

if TYPE_CHECKING:
    from ._environment import WorkspaceEnvironment

UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",
}
"""Variables that keep programs from waiting for a person."""


@cache
def source(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")


@cache
def prelude() -> str:
    return " ".join(line for line in source("prelude.sh").splitlines() if line[:1] != "#")


class WorkspaceInstance(Instance):
    """`root` is the workspace and `state` a folder outside it, both as the environment sees them.

    `folder` is the folder of this machine that is at `root`, if there is one. `variables` are the
    base to which the operator's are added.
    """

    def __init__(
        self,
        environment: WorkspaceEnvironment,
        berth: Berth,
        *,
        root: str,
        state: str,
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        self.environment, self.berth, self.root, self.state = environment, berth, root, state
        self.folder, self.idle_timeout = folder, idle_timeout
        self.variables = {**(variables or {}), **UNATTENDED, **environment.variables()}
        self.notices: list[str] = []
        """What the model should hear with its next command's output, such as a restart."""
        self._policy = environment._policy(berth, root, folder)
        self._tag = berth.resource
        self.checkpoints = Checkpoints(self)
        # Named after the resource, because a fork's files have stamps of their own.
        self._stamps = f"stamp{zlib.crc32(berth.resource.encode()):x}"
        self._fresh = not berth.existing
        self._changing = asyncio.Lock()
        self._keys: dict[str, list[str]] = {}
        self._settled: list[str] = []

    def provide(self, need: type[Capability], ctx: Context) -> Capability:
        return Workspace(self, ctx)

    async def inherit(self) -> None:
        await _restoring.inherit(self)

    async def turn_started(self, number: int) -> None:
        await self.checkpoints.before(number)

    async def turn_finished(self, number: int) -> None:
        await self.checkpoints.after(number)

    def settled(self, call_id: str) -> None:
        keys = self._keys.pop(call_id, ())
        if self.environment.receipts:
            self._settled += keys

    async def request(self, request: Request) -> Json:
        raise NotImplementedError

    async def holds_foreign_files(self) -> bool:
        """Whether the top of the workspace has anything that belongs to another user."""
        return bool((await self.request(Request("files.foreign", {}))).get("found"))

    def _take_settled(self) -> list[str]:
        settled, self._settled = self._settled, []
        return settled
