import asyncio

from toolberth import tool
from toolberth_env_host import Host
from toolberth_workspace import Workspace


@tool
async def impatient(workspace: Workspace) -> str:
    try:
        async with asyncio.timeout(0.2):
            await workspace.run("sleep 600")
    except TimeoutError:
        return (await workspace.run("echo went on")).output


async def test_a_tool_can_put_its_own_timeout_around_a_command(make_runtime, tmp_path):
    runtime = await make_runtime(environments={"here": Host(root=tmp_path)}, tools=[impatient])
    session = await runtime.create_session(["impatient@here"])
    assert (await session.call("impatient")).text == "went on\n"
