"""Waiting for a condition instead of a fixed time."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any


async def until(condition: Callable[[], Any], timeout: float = 30) -> Any:
    """Poll a plain or async function until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"The condition did not hold within {timeout:g} seconds.")
        await asyncio.sleep(0.01)
