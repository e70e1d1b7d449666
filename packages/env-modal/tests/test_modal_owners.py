"""One sandbox passes between owners on different machines, which share a PostgreSQL journal."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest
from toolberth import OwnershipLost, Runtime
from toolberth_env_modal import Modal
from toolberth_testing.servers import PostgresServer

pytestmark = pytest.mark.slow


async def stale_owner(url):
    def pause(event):
        if event.kind == "tool.started":
            print("pausing", flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)

    async with Runtime(journal=url, environments={"box": Modal()}) as runtime:
        runtime.machine = "first"
        session = await runtime.create_session(["bash@box"], id="s")
        await bash(session, "echo before >kept")
        with session.watch(pause), pytest.raises(OwnershipLost):
            await bash(session, "echo effect >>effects")


async def bash(session, command):
    result = await session.call("bash", {"command": command})
    assert result.status == "ok", result
    return result.text.strip()


async def test_a_replaced_owner_neither_repeats_its_call_nor_stops_the_sandbox(stand_in):
    with PostgresServer() as postgres:
        url = f"{postgres.database()}?lease=2"
        stale = await asyncio.create_subprocess_exec(
            sys.executable, __file__, url, stdout=subprocess.PIPE
        )
        try:
            assert await stale.stdout.readline() == b"pausing\n"
            (sandbox,) = stand_in.glob("sandboxes/*")
            async with Runtime(journal=url, environments={"box": Modal()}) as runtime:
                runtime.machine = "second"
                session = await runtime.open_session("s", wait=True)
                await bash(session, "sleep 300 >/dev/null 2>&1 & echo $! >pid")
                stale.send_signal(signal.SIGCONT)
                assert await stale.wait() == 0
                seen = await bash(session, "kill -0 $(cat pid) && cat kept effects")
                assert seen == "before\neffect"
                assert list(stand_in.glob("sandboxes/*")) == [sandbox]
                await session.end()
        finally:
            if stale.returncode is None:
                stale.kill()


if __name__ == "__main__":
    asyncio.run(stale_owner(*sys.argv[1:]))
