"""Waiting for tasks of another session."""

from collections.abc import Callable
from contextlib import suppress

from toolberth import SessionNotFound, TurnContext


async def follow(
    turn: TurnContext, session: str, tasks: set[str], settle: Callable[[str, bool], None]
) -> None:
    """Call `settle` for each task with whether it succeeded. One that is gone did not."""
    journal, after = turn.runtime.journal, 0
    with suppress(SessionNotFound):
        # A session with other metadata may be another tenant's, so it counts as absent.
        visible = [each.metadata for each in await journal.sessions(session)] == [turn.metadata]
        while visible and tasks:
            events = await journal.read(session, after)
            for event in events:
                after = event.seq
                if event.kind == "task.finished" and event.data["task"] in tasks:
                    tasks.remove(event.data["task"])
                    settle(event.data["task"], event.data["status"] == "ok")
                visible &= event.kind not in ("turn.finished", "session.ended")
            if not events:
                await journal.wait(session, after)
    for task in tasks:
        settle(task, False)
