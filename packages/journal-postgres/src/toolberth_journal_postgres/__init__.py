"""A journal in PostgreSQL, selected by a `postgresql://` URL."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolberth import Journal, Runtime, hookimpl

__all__ = ["postgres_journal"]


def postgres_journal(url: str) -> Journal:
    """An unopened journal. The URL is libpq's, and also takes `lease` and `patience` (seconds)."""
    from ._journal import PostgresJournal

    return PostgresJournal(url)


@hookimpl
def toolberth_journal(url: str) -> Journal | None:
    return postgres_journal(url) if url.lower().startswith(("postgresql:", "postgres:")) else None


@hookimpl
@asynccontextmanager
async def toolberth_lifespan(runtime: Runtime) -> AsyncIterator[None]:
    if runtime.journal.shared:
        from ._journal import PostgresJournal

        if isinstance(runtime.journal, PostgresJournal) and runtime.journal.secret:
            runtime.secrets.add("journal_password", runtime.journal.secret)
    yield
