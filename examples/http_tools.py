"""Serve a tool from a FastAPI application, and call it from a session."""

import asyncio
import secrets
import socket
import tempfile

import uvicorn
from fastapi import FastAPI
from toolberth import Context, Runtime, tool
from toolberth_env_http import HTTP, create_app

TOKEN = secrets.token_urlsafe()


@tool
async def refund(order: str, ctx: Context) -> str:
    """Refund an order."""
    return f"Refunded {order} for {ctx.metadata['tenant']}."


api = FastAPI()
api.mount("/agent", create_app([refund], token=TOKEN))


async def main(folder: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(api, log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))

    billing = HTTP(url=f"http://127.0.0.1:{listener.getsockname()[1]}/agent", token=TOKEN)
    async with Runtime(
        journal=f"{folder}/journal.db", environments={"billing": billing}
    ) as runtime:
        session = await runtime.create_session(tools=["*@billing"], metadata={"tenant": "acme"})
        print((await session.call("refund", {"order": "A17"})).text)

    server.should_exit = True
    await serving


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(folder))
