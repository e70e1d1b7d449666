"""The pytest plugin."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import pytest_asyncio
from toolberth import Runtime


@pytest_asyncio.fixture
async def make_runtime(tmp_path: Path) -> AsyncIterator[Callable[..., Awaitable[Runtime]]]:
    """`await make_runtime(**arguments)` opens a `Runtime` on this test's own journal.

    After the test, the environments of its sessions are removed and the runtime is closed.
    """
    runtimes: list[Runtime] = []

    async def make(**arguments: Any) -> Runtime:
        arguments.setdefault("journal", tmp_path / "toolberth-state" / "journal.db")
        runtimes.append(await stack.enter_async_context(Runtime(**arguments)))
        return runtimes[-1]

    async with AsyncExitStack() as stack:
        yield make
        for runtime in runtimes:
            await runtime.close_sessions()
        for runtime in reversed(runtimes):
            if runtime.is_open and await runtime.live_resources():
                for info in await runtime.list_sessions():
                    await runtime.delete_session(info.id, wait=10)


@pytest_asyncio.fixture
async def toolberth_runtime(make_runtime: Callable[..., Awaitable[Runtime]]) -> Runtime:
    """An open runtime with the installed plugins and an empty journal."""
    return await make_runtime()
