"""Turns what happens in a session into masked, numbered, committed events."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic_core import from_json

from ._errors import ConfigError, SessionClosed, ToolberthError
from ._journal import Entry, Writer
from ._records import dumps
from ._results import Event
from ._secrets import Secrets
from ._signal import Signal
from ._state import State

log = logging.getLogger("toolberth")

RESERVED = ("session", "turn", "transcript", "model", "tool", "environment", "approval")
MAX_EMITTED_BYTES = 16 * 2**20

Watcher = Callable[[Event], None]


class Recorder:
    """`stage` folds an event into the state at once; `flush` commits all that is staged.

    So neighbouring events share a commit, and the state can be ahead of the disk. Whoever begins
    an effect, or hands out a result, flushes first.
    """

    def __init__(self, session: str, state: State, secrets: Secrets) -> None:
        self._session, self._state, self._secrets = session, state, secrets
        self._writer: Writer | None = None
        self._staged: list[tuple[Entry, Event]] = []
        self._last: Signal[None] = Signal()
        self._last.set(None)
        self.watchers: list[Watcher] = []
        self.failure: ToolberthError | None = None
        self.on_failure: Callable[[], None] = lambda: None

    @property
    def token(self) -> int:
        return self._writer.token if self._writer else 0

    def attach(self, writer: Writer) -> None:
        """Start writing. The events staged so far were committed with the session's creation."""
        self._writer = writer
        staged, self._staged = self._staged, []
        for _, event in staged:
            self.publish(event)

    def staged(self) -> list[Entry]:
        return [entry for entry, _ in self._staged]

    def stage(
        self,
        kind: str,
        data: Mapping[str, Any],
        blobs: Mapping[str, bytes | None] | None = None,
        mail: int | None = None,
    ) -> Event:
        self.check()
        encoded = self._secrets._mask_encoded(dumps(data), spare_signed=kind.startswith("model."))
        # Folding the decoded bytes, not the caller's objects, makes the state equal to a replay.
        event = Event(
            session=self._session,
            seq=self._state.seq + 1,
            time=time.time(),
            kind=kind,
            data=from_json(encoded),
            blobs=tuple(blobs or ()),
        )
        before = self._state.status
        self._state.apply(event)
        status = after if (after := self._state.status) != before else None
        entry = Entry(event.seq, event.time, kind, encoded, blobs, status, mail)
        self._staged.append((entry, event))
        return event

    def flush(self) -> asyncio.Future[None]:
        """Commit what is staged. The commit goes ahead whether or not anybody waits."""
        if self._staged and self._writer and not self.failure:
            entries, events = zip(*self._staged, strict=True)
            self._staged, self._last = [], Signal()
            committed = self._writer.append(entries)
            committed.add_done_callback(partial(self._committed, events, self._last))
        return self._last.wait()

    async def commit(
        self, kind: str, data: Mapping[str, Any], blobs: Mapping[str, bytes | None] | None = None
    ) -> Event:
        event = self.stage(kind, data, blobs)
        await self.flush()
        return event

    async def emit(self, kind: str, data: Mapping[str, Any]) -> None:
        if not re.fullmatch(r"[\w.:-]{1,100}", kind) or kind.lower().split(".")[0] in RESERVED:
            raise ConfigError(
                f"Cannot emit {kind!r}. A kind is up to 100 letters, digits or `_.:-`, and does "
                f"not begin with {', '.join(RESERVED)}."
            )
        try:
            if len(dumps(dict(data))) > MAX_EMITTED_BYTES:
                raise ValueError("it is over 16 MiB")
            self.stage(kind, dict(data))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"Cannot emit {kind!r} with this data: {error}") from None
        await self.flush()

    def live(self, kind: str, data: dict[str, Any]) -> None:
        if self.watchers:
            self.publish(
                Event(session=self._session, seq=0, time=time.time(), kind=kind, data=data)
            )

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def seal(self, reason: str) -> None:
        self.failure = self.failure or SessionClosed(f'Session "{self._session}" {reason}.')

    def _committed(
        self, events: tuple[Event, ...], signal: Signal[None], committed: asyncio.Future[None]
    ) -> None:
        error = committed.exception()
        if error is None:
            for event in events:
                self.publish(event)
        elif self.failure is None:
            assert isinstance(error, ToolberthError)
            self.failure = error
            self.on_failure()
        signal.set(error)

    def publish(self, event: Event) -> None:
        for watcher in tuple(self.watchers):
            try:
                watcher(event)
            except Exception:
                log.exception("A watcher of session %s failed.", self._session)
