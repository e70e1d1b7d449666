"""Which graph holds which task.

Each caller's ids are claimed in a session of their own. Its ownership is the lock that makes an
id run once, however many servers share the journal.
"""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from toolberth import Entry, Event, SessionBusy, SessionExists, SessionInfo, SessionNotFound, Writer

from ._caller import LEDGER, Caller, digest
from ._folds import Fold

PATIENCE_SECONDS = 30

Append = Callable[[str, dict[str, Any]], Awaitable[None]]


class Claim(NamedTuple):
    session: str
    digest: str


class Ledger(Fold):
    def __init__(self, info: SessionInfo) -> None:
        super().__init__(info)
        self.claims: dict[str, Claim] = {}
        self.counts: Counter[str] = Counter()
        """How many tasks each graph still has."""
        self.writing = asyncio.Lock()

    def apply(self, event: Event) -> None:
        if event.kind == "tasks.claimed":
            for id, body in event.data["tasks"].items():
                self._drop(id)
                self.claims[id] = Claim(event.data["session"], body)
            self.counts[event.data["session"]] = len(event.data["tasks"])
        elif event.kind == "tasks.deleted":
            self._drop(event.data["task"])

    def _drop(self, id: str) -> None:
        if claim := self.claims.pop(id, None):
            self.counts[claim.session] -= 1


def _id(caller: Caller) -> str:
    return LEDGER + digest(caller.metadata)


async def claims(caller: Caller) -> dict[str, Claim]:
    try:
        return (await caller.folds.current(Ledger, await caller.folds.find(_id(caller)))).claims
    except SessionNotFound:
        return {}


@asynccontextmanager
async def locked(caller: Caller) -> AsyncIterator[tuple[Ledger, Append]]:
    """The ledger, which nobody else can change meanwhile, and the way to add an event to it."""
    id, folds = _id(caller), caller.folds
    if not await caller.runtime.journal.sessions(id):
        with suppress(SessionExists):
            made = await caller.runtime.create_session(
                [], id=id, loop="tasks", metadata=caller.metadata
            )
            await made.close()

    async def append(kind: str, data: dict[str, Any]) -> None:
        # Not through a `Session`, whose opening would read every claim that was ever made.
        await writer.append([Entry(ledger.seq + 1, time.time(), kind, json.dumps(data).encode())])
        await folds.current(Ledger, await folds.find(id))

    async with folds.kept(Ledger, await folds.find(id)).writing:
        writer = await _acquire(caller, id)
        try:
            ledger = await folds.current(Ledger, await folds.find(id))
            yield ledger, append
        finally:
            await writer.release()


async def _acquire(caller: Caller, id: str) -> Writer:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(SessionBusy):
            return await caller.runtime.journal.acquire(id)
        await asyncio.sleep(0.01)
    return await caller.runtime.journal.acquire(id)
