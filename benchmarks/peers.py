"""The peers' side of each row. This runs in the virtualenv made from peers.txt."""

import asyncio
import itertools
import os
import secrets
import socket
import sqlite3
import statistics
import sysconfig
import time
import uuid
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, TypedDict

import docker
import floors


@contextmanager
def container(command=("sleep", "infinity"), **options):
    options.setdefault("network_mode", "none")
    running = docker.from_env(version="auto").containers.run(
        floors.IMAGE, command, detach=True, **options
    )
    try:
        running.exec_run(["sh", "-c", 'printf %s "$0" >/tmp/page', floors.PAGE])
        yield running
    finally:
        running.remove(force=True)


def exec_run(command, expected):
    async def contender(folder):
        async def once():
            assert running.exec_run(command).output.decode() == expected

        with container() as running:
            yield once

    return contender


docker_bash = exec_run(["bash", "-c", "echo hi"], "hi\n")
docker_read = exec_run(["cat", "/tmp/page"], floors.PAGE)


@asynccontextmanager
async def swerex():
    """Its server in the same image, on the host's loopback, which is its fastest route."""
    from swerex.runtime.remote import RemoteRuntime

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, token = probe.getsockname()[1], secrets.token_hex()
    serve = [
        "python3",
        "-m",
        "swerex",
        "--host=127.0.0.1",
        f"--port={port}",
        f"--auth-token={token}",
    ]
    packages = {sysconfig.get_path("purelib"): {"bind": "/peers", "mode": "ro"}}
    with container(
        serve, network_mode="host", volumes=packages, environment={"PYTHONPATH": "/peers"}
    ):
        runtime = RemoteRuntime(host="http://127.0.0.1", port=port, auth_token=token)
        async with asyncio.timeout(60):
            while not await runtime.is_alive():
                await asyncio.sleep(0.2)
        yield runtime


async def swerex_bash(folder):
    from swerex.runtime.abstract import Command

    async def once():
        assert (await runtime.execute(Command(command="echo hi", shell=True))).stdout == "hi\n"

    async with swerex() as runtime:
        yield once


async def swerex_read(folder):
    from swerex.runtime.abstract import ReadFileRequest

    async def once():
        assert (await runtime.read_file(ReadFileRequest(path="/tmp/page"))).content == floors.PAGE

    async with swerex() as runtime:
        yield once


async def langgraph_step_200(folder):
    """Two plain nodes, a DeltaChannel, and the synchronous saver on SQLite in WAL mode."""
    os.environ["LANGSMITH_TRACING"] = "false"
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langgraph.channels.delta import DeltaChannel
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    def extend(state, writes):
        return [*state, *itertools.chain.from_iterable(writes)]

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(extend)]

    def model(state):
        moments.append(time.perf_counter())
        calls = [{"name": "noop", "args": {}, "id": str(len(moments))}] * (len(moments) <= 250)
        return {"messages": [AIMessage("" if calls else "Done.", tool_calls=calls)]}

    def tools(state):
        return {
            "messages": [ToolMessage("ok", tool_call_id=state["messages"][-1].tool_calls[0]["id"])]
        }

    moments, builder = [], StateGraph(State).add_node(model).add_node(tools)
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges(
        "model", lambda s: "tools" if s["messages"][-1].tool_calls else END
    )
    db = sqlite3.connect(folder / "langgraph.db", check_same_thread=False)
    db.execute("PRAGMA synchronous = FULL")
    graph = builder.compile(checkpointer=SqliteSaver(db))

    async def once():
        moments.clear()
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 1000}
        final = graph.invoke({"messages": [HumanMessage("Go.")]}, config, durability="sync")
        assert (len(final["messages"]), final["messages"][-1].content) == (502, "Done.")
        return statistics.median(b - a for a, b in itertools.pairwise(moments[200:]))

    yield once
