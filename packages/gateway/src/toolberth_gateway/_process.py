"""An upstream process: a clean environment, a private home, and no life after the application."""

import asyncio
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

from ._upstream import UpstreamError

LARGEST_MESSAGE = 256 * 2**20

# Its input ends when the application closes it, or dies in any way at all.
WATCHDOG = 'read -r pid; read -r _; [ -z "$pid" ] || kill -s KILL -- "-$pid"; rm -rf -- "$1"'


class Process:
    """`home` exists from the start. `stdin` and `stdout` exist after `spawn`."""

    home: Path
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader

    def __init__(self, home: Path, watchdog: asyncio.subprocess.Process) -> None:
        assert watchdog.stdin
        self.home, self._watchdog, self._lifeline = home, watchdog, watchdog.stdin
        self._child: asyncio.subprocess.Process | None = None
        self._ending: asyncio.Task[None] | None = None
        self._last_words = b""

    @classmethod
    async def prepare(cls) -> "Process":
        home = Path(tempfile.mkdtemp(prefix="toolberth-upstream-")).resolve()
        watchdog = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", WATCHDOG, "toolberth-watchdog", home),
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        return cls(home, watchdog)

    @property
    def alive(self) -> bool:
        exited = self._child is not None and self._child.returncode is not None
        return not (exited or self._lifeline.is_closing())

    async def spawn(self, argv: Sequence[str | Path], env: Mapping[str, str]) -> None:
        """Start the program in `home`, with these variables and none of the application's."""
        home = str(self.home)
        try:
            child = self._child = await asyncio.create_subprocess_exec(
                *argv,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=home,
                env={"HOME": home, "TMPDIR": home, "PATH": os.defpath, **env},
                start_new_session=True,  # Ctrl-C is for the application, which interrupts the turn.
                limit=LARGEST_MESSAGE,
            )
        except OSError as error:
            raise UpstreamError(f"Cannot run {argv[0]}: {error.strerror}.") from error
        assert child.stdin
        assert child.stdout
        self._lifeline.write(f"{child.pid}\n".encode())
        self.stdin, self.stdout = child.stdin, child.stdout
        self._ending = asyncio.create_task(self._watch(child))

    async def stop(self) -> UpstreamError:
        """Kill the program with its children, remove its home, and say how it ended."""
        self._lifeline.close()
        await self._watchdog.wait()
        if self._ending:
            await asyncio.shield(self._ending)
        status = self._child and self._child.returncode
        words = self._last_words.decode(errors="replace").strip()
        return UpstreamError(f"The process ended with status {status}. {words}".strip())

    async def _watch(self, child: asyncio.subprocess.Process) -> None:
        assert child.stderr
        while chunk := await child.stderr.read(65536):
            self._last_words = (self._last_words + chunk)[-1000:]
        await child.wait()
        self._lifeline.close()  # At once, before the system can reuse the id.
