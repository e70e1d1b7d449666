"""One session's connection to a server, made again when it breaks."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TextIO

import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from toolberth import Berth, Capability, Instance, ToolError

from ._environment import MCP
from ._transports import transport

_MAX_PAGES = 1000
_STDERR_BYTES = 2000


class _Link:
    """One life of an SDK client, held by a task of its own because anyio ties it to one."""

    def __init__(self, settings: MCP, berth: Berth) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.over = asyncio.Event()
        self.task = asyncio.create_task(self._hold(settings, berth))

    async def _hold(self, settings: MCP, berth: Berth) -> None:
        with tempfile.TemporaryFile("a+") as stderr:
            try:
                async with (
                    asyncio.timeout(settings.connect_timeout) as deadline,
                    Client(self._watched(settings, berth, stderr), cache=None) as client,
                ):
                    deadline.reschedule(None)
                    self.client.set_result(client)
                    await self.over.wait()
            except Exception as error:
                if not self.client.done():
                    message = f'Cannot connect to the MCP server "{berth.name}": {_cause(error)}.'
                    message = berth.secrets.mask(f"{message}\n{_tail(stderr, berth)}".strip())
                    self.client.set_exception(ToolError("unavailable", message))
            finally:
                self.over.set()
                self.client.cancel()

    @asynccontextmanager
    async def _watched(self, settings: MCP, berth: Berth, stderr: TextIO) -> AsyncIterator[Any]:
        async with transport(settings, berth, stderr) as (incoming, outgoing):
            yield _Watched(incoming, self.over.set), outgoing

    async def close(self) -> None:
        self.over.set()
        if not self.client.done():
            self.task.cancel()
        await asyncio.wait([self.task])


class _Watched:
    """Reports the end of a stream, so a server that died while idle costs no call."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> "_Watched":
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self._stream)
        except StopAsyncIteration:
            self._on_end()
            raise

    async def __aenter__(self) -> "_Watched":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()


class Connection(Instance, Capability):
    def __init__(self, settings: MCP, berth: Berth) -> None:
        self._settings, self._berth = settings, berth
        self._link: _Link | None = None
        self._connecting = asyncio.Lock()

    async def list_tools(self) -> list[types.Tool]:
        client, tools, cursor = await self._client(), [], None
        try:
            async with asyncio.timeout(self._settings.connect_timeout):
                for _ in range(_MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return tools
            cause = f"its list goes on past {_MAX_PAGES} pages"
        except (MCPError, TimeoutError, ValueError) as error:
            cause = _cause(error)
        raise ToolError("unavailable", f'Cannot list the tools of "{self._berth.name}": {cause}.')

    async def call(
        self, name: str, arguments: dict[str, Any], show: Callable[[str], None]
    ) -> types.CallToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            show(f"{count} {message or ''}".rstrip() + "\n")

        client = await self._client()
        link = self._link
        try:
            return await client.call_tool(name, arguments, progress_callback=on_progress)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            if link:
                link.over.set()
            if isinstance(error, SessionNotFoundError):
                message = "The MCP server forgot this connection and did not run the call."
                raise ToolError("unavailable", f"{message} Call again to reconnect.") from None
            message = "The connection to the MCP server was lost. The call may have taken effect."
            raise ToolError("connection_lost", message, status="unknown") from None
        except MCPError as error:
            message = f"The MCP server answered with error {error.code}: {error.message}"
            # A gateway's 5xx also arrives as an internal error, and the work may be going on.
            unsure = error.code == types.INTERNAL_ERROR
            raise ToolError(
                "protocol_error", message, status="unknown" if unsure else "error"
            ) from None
        except (RuntimeError, ValueError) as error:
            message = f"The MCP server's answer cannot be used: {_cause(error)}"
            raise ToolError("protocol_error", message, status="unknown") from None

    async def close(self) -> None:
        if self._link:
            await self._link.close()

    async def _client(self) -> Client:
        if self._settings.client:
            client: Client = self._settings.client
            return client
        async with self._connecting:
            if self._link and self._link.over.is_set():
                await self._link.close()
                if not self._link.client.cancelled() and not self._link.client.exception():
                    await self._berth.emit("restarted", {"reason": "The connection was lost."})
                self._link = None
            self._link = self._link or _Link(self._settings, self._berth)
            return await asyncio.shield(self._link.client)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "it did not answer in time" if isinstance(error, TimeoutError) else str(error)


def _tail(stderr: TextIO, berth: Berth) -> str:
    start = max(0, os.fstat(stderr.fileno()).st_size - _STDERR_BYTES)
    text = os.pread(stderr.fileno(), _STDERR_BYTES, start).decode(errors="replace")
    return berth.secrets.mask(text, cut_start=start > 0)
