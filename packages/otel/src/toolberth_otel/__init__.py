"""Turns, model requests and tool calls as OpenTelemetry spans."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from pydantic import Field
from toolberth import Event, Runtime, Settings, hookimpl

if TYPE_CHECKING:
    from ._spans import Spans

__all__ = ["OtelOptions"]

_tracing: "dict[Runtime, Spans]" = {}


class OtelOptions(Settings):
    """The `[otel]` section. Without one, nothing is traced."""

    endpoint: str | None = Field(default=None, pattern=r"^https?://")
    """An OTLP/HTTP collector's base URL. By default, spans go to the application's provider."""
    provider: Any = Field(default=None, exclude=True)
    """A `TracerProvider` to use in place of the global one."""
    content: bool = False
    """Whether spans hold prompts, answers, error messages, and tools' input and output."""


@hookimpl
def toolberth_options() -> dict[str, type[Settings]]:
    return {"otel": OtelOptions}


@hookimpl
@asynccontextmanager
async def toolberth_lifespan(runtime: Runtime) -> AsyncIterator[None]:
    options: OtelOptions | None = runtime.options.get("otel")
    if options is None:
        yield
        return
    from ._spans import Spans, exporting_to

    own = exporting_to(options.endpoint) if options.endpoint else None
    _tracing[runtime] = Spans(own or options.provider, options.content)
    try:
        yield
    finally:
        _tracing.pop(runtime).close()
        if own:
            await asyncio.to_thread(own.shutdown)


@hookimpl
def toolberth_event(runtime: Runtime, event: Event) -> None:
    if spans := _tracing.get(runtime):
        spans.record(event)
