"""A worker that is a child of the application, and the folder that it keeps its state in."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from toolberth import Berth, Runtime, ToolError

from ._connection import Channel, worker_command
from ._resident import WorkerInstance


class LocalInstance(WorkerInstance):
    """A worker on this machine. It and its commands die with the application."""

    async def open(self) -> WorkerInstance:
        # Each owner has a worker of its own, and at its end kills only what that one started.
        self._tag += f"-{self.berth.token}-"
        return await super().open()

    async def connect(self) -> Channel:
        return await self.spawn([], sys.executable)

    async def spawn(self, wrapper: Sequence[str], python: str) -> Channel:
        """Start the worker, as the last arguments of `wrapper`."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *wrapper,
            *worker_command(python),
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.STDOUT,
            env={"LC_CTYPE": "UTF-8" if sys.platform == "darwin" else "C.UTF-8"},
            cwd="/",
            start_new_session=True,  # Ctrl-C is for the application, which stops calls in order.
        )
        channel = _Pipes(process, self._tag)
        try:
            first = await channel.read()
            if not first.startswith(b"worker\n"):
                raise ToolError(
                    "environment_unavailable", self.explain(first.decode(errors="replace"))
                )
        except BaseException:
            await channel.close()
            raise
        return channel

    def explain(self, output: str) -> str:
        """The message for a worker that printed this instead of starting."""
        return f"The workspace's worker did not start: {output.strip()}"


class _Pipes:
    def __init__(self, process: asyncio.subprocess.Process, tag: str) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._in, self._out, self._tag = process, process.stdin, process.stdout, tag

    async def read(self) -> bytes:
        return await self._out.read(1 << 20)

    async def write(self, data: bytes) -> None:
        self._in.write(data)
        await self._in.drain()

    async def close(self) -> None:
        self._in.close()  # At the end of its input the worker kills its commands, and exits.
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 2)
        with suppress(ProcessLookupError):
            self._process.kill()
        if await self._process.wait():
            from ._worker import processes

            await asyncio.to_thread(processes.kill, self._tag)


class Scratch:
    """A private folder per workspace, under the system's temporary one."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def of(self, berth: Berth) -> Path:
        folder = self._home(berth.journal_id) / berth.resource
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    async def remove(self, berth: Berth) -> None:
        await asyncio.to_thread(self._delete, self._home(berth.journal_id) / berth.resource)

    async def collect(self, runtime: Runtime, dry_run: bool) -> list[str]:
        """For `toolberth_collect`."""
        found = list(self._home(runtime.journal.id).glob("*"))
        live = await runtime.live_resources()
        unused = [folder for folder in found if folder.name not in live]
        for folder in () if dry_run else unused:
            await asyncio.to_thread(self._delete, folder)
        return [f"folder {folder}" for folder in unused]

    def _delete(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def _home(self, journal_id: str) -> Path:
        mine = Path(tempfile.gettempdir()).resolve() / f"toolberth-{os.getuid()}"
        mine.mkdir(mode=0o700, exist_ok=True)
        if mine.lstat().st_uid != os.getuid():
            raise ToolError("environment_unavailable", f"{mine} is another user's. Set TMPDIR.")
        return mine / f"{self._kind}-{journal_id}"
