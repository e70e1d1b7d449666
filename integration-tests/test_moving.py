"""A session whose environments are portable goes on at a worker of another machine."""

import asyncio
import os
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn
from toolberth import tool
from toolberth_env_docker import Docker
from toolberth_env_http import HTTP, create_app
from toolberth_temporal import run_worker
from toolberth_testing import ScriptedModel
from toolberth_testing.servers import PostgresServer, TemporalServer

pytestmark = pytest.mark.slow

TOKEN = "a-made-up-token"


@tool
async def order(item: str) -> str:
    return f"Ordered {item}."


def answer(request):
    last = request.messages[-1]
    if last.role == "user":
        note = {"command": f"echo {last.text} >>list; cat list"}
        return [("bash", note), ("order", {"item": last.text})]
    return "".join(result.text for result in last.parts)


@pytest.fixture(scope="module")
def servers():
    with PostgresServer() as postgres, TemporalServer() as temporal:
        yield postgres, temporal


@pytest.fixture
async def shop():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(create_app([order], token=TOKEN), log_level="error")
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        await serving


@asynccontextmanager
async def working(runtime):
    worker = asyncio.create_task(run_worker(runtime))
    try:
        yield
    finally:
        worker.cancel()
        await asyncio.wait([worker])


@pytest.mark.parametrize("loop", ["pi", "codex", "opencode"])
async def test_files_and_the_conversation_follow_the_session(loop, servers, shop, make_runtime):
    postgres, temporal = servers
    url = postgres.database()
    box = Docker(image=os.environ["TOOLBERTH_TEST_IMAGE"], shared=True)

    async def node(machine):
        model = ScriptedModel(answer)
        runtime = await make_runtime(
            journal=url,
            models={"m": model},
            environments={"box": box, "shop": HTTP(url=shop, token=TOKEN)},
            options={"temporal": {"address": temporal.address}},
        )
        runtime.machine = machine
        return runtime, model

    (server, _), (first, _), (second, model) = [await node(name) for name in "sab"]
    tools = ["bash@box", "*@shop"]
    await (await server.create_session(tools, id="s", model="m", loop=loop)).close()
    async with working(first):
        assert (await server.dispatcher.send("s", "tea")).text == "tea\nOrdered tea."
    async with working(second):
        turn = await server.dispatcher.send("s", "milk")
        await server.dispatcher.delete("s")

    assert turn.text == "tea\nmilk\nOrdered milk."
    said = [message.text for message in model.requests[0].messages if message.text]
    assert said == ["tea", "tea\nOrdered tea.", "milk"]
