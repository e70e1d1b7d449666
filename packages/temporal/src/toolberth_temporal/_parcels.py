"""A request too large for Temporal waits in the journal, as a short-lived child of its session."""

import secrets
import time
from contextlib import suppress

from pydantic_core import to_json
from toolberth import Entry, Journal, Runtime, SessionNotFound

MARK = "toolberth.parcel"
KEPT_SECONDS = 30 * 86_400
"""One this old was left by a server that died before it had told Temporal."""


async def store(journal: Journal, session: str, request: str) -> str:
    id = f"{session}.request-{secrets.token_hex(8)}"
    entry = Entry(1, time.time(), "request.stored", to_json({"request": request}))
    await (await journal.create(id, [entry], metadata={MARK: True}, parent=session)).release()
    return id


async def fetch(journal: Journal, id: str) -> str:
    return str((await journal.read(id))[0].data["request"])


async def discard(journal: Journal, id: str) -> None:
    with suppress(SessionNotFound):
        writer = await journal.acquire(id)
        try:
            await writer.delete()
        finally:
            await writer.release()


async def collect(runtime: Runtime, dry_run: bool) -> list[str]:
    parcels = await runtime.list_sessions({MARK: True}, children=True)
    old = [each.id for each in parcels if each.parent and each.created < time.time() - KEPT_SECONDS]
    for id in () if dry_run else old:
        await discard(runtime.journal, id)
    return [f"request {id}" for id in old]
