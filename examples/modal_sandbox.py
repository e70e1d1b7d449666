"""Work in a Modal sandbox, stop it, and find the files again. It uses your Modal token."""

import asyncio
import tempfile

from toolberth import Runtime
from toolberth_env_modal import Modal, ModalUsage


def report(usage: ModalUsage) -> None:
    print(f"{usage.cpu_core_seconds:.1f} core-seconds so far")


async def main(folder: str) -> None:
    cloud = Modal(image="python:3.13-slim", cpu=0.5, memory=512, lifetime=600, on_usage=report)
    async with Runtime(journal=f"{folder}/journal.db", environments={"cloud": cloud}) as runtime:
        session = await runtime.create_session(tools=["bash@cloud", "read@cloud"])
        await session.call("bash", {"command": "echo 'kept in a snapshot' > note.txt"})
        await session.close()

        session = await runtime.open_session(session.id)
        print((await session.call("read", {"path": "note.txt"})).text)
        await session.end()


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
