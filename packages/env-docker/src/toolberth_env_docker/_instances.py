"""The workspace in a container: through the resident worker, or else through `docker exec`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from toolberth import Berth, Instance, ToolError
from toolberth_workspace import Channel, ExecInstance, ExecResult, WorkerInstance

from ._blueprint import HEARTBEAT, STATE
from ._container import Container
from ._engine import EngineRefused
from ._settings import Docker
from ._stream import Stream


async def start(settings: Docker, berth: Berth) -> Instance:
    folder = settings.mount or settings.seed
    if folder and not berth.existing and not folder.is_dir():
        raise ToolError("environment_unavailable", f"{folder} is not a folder.")
    container = await Container.of(settings, berth)
    stream = await (container.resume() if berth.existing else container.create())
    options: dict[str, Any] = {"root": settings.workdir, "state": STATE, "folder": settings.mount}
    instance: WorkerInstance | ExecInstance
    if container.shell:
        await stream.close()
        instance = ThroughExec(container, **options)
    else:
        instance = ThroughWorker(container, stream, idle_timeout=settings.idle_timeout, **options)
    instance.notices = container.notices
    await instance.open()
    try:
        new_volume = not (berth.existing or settings.mount or settings.read_only)
        if new_volume and await instance.holds_foreign_files():
            await container.give_to_user()
    except BaseException:
        await instance.close()
        raise
    return instance


class ThroughWorker(WorkerInstance):
    """The worker is the container's main process, so it outlives the application."""

    def __init__(self, container: Container, stream: Stream, **options: Any) -> None:
        super().__init__(container.settings, container.berth, **options)
        self._container = container
        self._first: Stream | None = stream

    async def connect(self) -> Channel:
        first, self._first = self._first, None
        return first or await self._container.resume()

    async def halt(self) -> None:
        await self._container.stop(9)

    async def close(self) -> None:
        await super().close()
        if self._container.journal_paths:
            await self._container.stop()


class ThroughExec(ExecInstance):
    def __init__(self, container: Container, **options: Any) -> None:
        super().__init__(container.settings, container.berth, **options)
        self._container, self._restarting = container, asyncio.Lock()

    async def open(self) -> ExecInstance:
        await super().open()
        self._heartbeat = asyncio.create_task(self._beat())
        return self

    async def exec(self, argv: Sequence[str], stdin: bytes) -> ExecResult:
        try:
            return await self._container.exec(argv, stdin)
        except EngineRefused:
            async with self._restarting:
                await (await self._container.resume()).close()
            return await self._container.exec(argv, stdin)

    async def close(self) -> None:
        self._heartbeat.cancel()
        await super().close()
        if await self._container.is_running() and (
            self._container.journal_paths or not await self.busy()
        ):
            await self._container.stop()

    async def _beat(self) -> None:
        while True:
            with suppress(ToolError, OSError):
                await self._container.exec(["touch", HEARTBEAT])
            await asyncio.sleep(self._container.settings.idle_timeout / 4)
