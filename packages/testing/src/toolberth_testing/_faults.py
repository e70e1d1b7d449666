"""A journal whose commits fail on cue."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Any

from toolberth import Entry, JournalError, SQLiteJournal, Writer


class FailingJournal(SQLiteJournal):
    """A real journal. After `fail(kind)`, the next commit that holds such an event is lost."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self._kind: str | None = None
        self._skip = 0

    def fail(self, kind: str, *, skip: int = 0) -> None:
        """Let `skip` events of this kind through first."""
        self._kind, self._skip = kind, skip

    def _is_due(self, entries: Sequence[Entry]) -> bool:
        self._skip -= sum(entry.kind == self._kind for entry in entries)
        if self._skip >= 0:
            return False
        self._kind, self._skip = None, 0
        return True

    async def create(self, *args: Any, **kwargs: Any) -> Writer:
        return _FailingWriter(await super().create(*args, **kwargs), self._is_due)

    async def acquire(self, session: str) -> Writer:
        return _FailingWriter(await super().acquire(session), self._is_due)


class _FailingWriter(Writer):
    def __init__(self, real: Writer, is_due: Callable[[Sequence[Entry]], bool]) -> None:
        self._real, self._is_due, self.token = real, is_due, real.token
        self._failed = False

    def append(self, entries: Sequence[Entry]) -> asyncio.Future[None]:
        self._failed = self._failed or self._is_due(entries)
        if not self._failed:
            return self._real.append(entries)
        failure = asyncio.get_running_loop().create_future()
        failure.set_exception(JournalError("The commit failed, as the test asked."))
        return failure

    def listen(self, on_mail: Callable[[int, dict[str, Any]], None]) -> None:
        self._real.listen(on_mail)

    async def inbox(self) -> list[tuple[int, dict[str, Any]]]:
        return await self._real.inbox()

    async def delete(self) -> None:
        await self._real.delete()

    async def release(self) -> None:
        await self._real.release()
