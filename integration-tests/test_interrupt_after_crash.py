import os

import pytest
from toolberth_env_docker import Docker
from toolberth_testing import ScriptedModel, until

pytestmark = pytest.mark.slow

COUNT = {"command": "cat /proc/*/comm | grep -cx sleep"}


async def test_an_interrupt_that_is_waiting_at_recovery_kills_the_command(make_runtime):
    model = ScriptedModel([("bash", {"command": "touch up; sleep 600"})])
    box = Docker(image=os.environ["TOOLBERTH_TEST_IMAGE"])
    runtime = await make_runtime(environments={"box": box}, models={"m": model})
    session = await runtime.create_session(["bash@box", "ls@box"])
    await session.submit("Go.")

    async def is_up():
        return "up" in (await session.call("ls")).text.split()

    await until(is_up)
    await session.close(suspend=True)
    await (await runtime.open_session(session.id, readonly=True)).interrupt()
    session = await runtime.open_session(session.id)
    assert session.transcript[-1].parts[0].status == "cancelled"
    assert (await session.call("bash", COUNT)).text.split()[0] == "0"
