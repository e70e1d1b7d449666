"""`toolberth mcp`: one session, over stdio or Streamable HTTP."""

import argparse
import hmac
import os
import secrets
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send
from toolberth import ConfigError, Runtime, Session, SessionNotFound

from ._server import Door

_MAX_REQUEST_BYTES = 64 << 20


def command(parser: argparse.ArgumentParser) -> Callable[..., Awaitable[int]]:
    parser.add_argument("--session", metavar="ID", help="use this session, or create it")
    parser.add_argument(
        "--port", type=int, metavar="N", help="serve HTTP on this loopback port instead of stdio"
    )
    return _run


async def _run(runtime: Runtime, args: argparse.Namespace) -> int:
    async with await _session(runtime, args.session) as session:
        if not session.tools:
            raise ConfigError("There is nothing to serve. List `tools` in the configuration file.")
        print(f"Session {session.id}", file=sys.stderr)
        server = Door(session).server
        if args.port is None:
            async with stdio_server() as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        else:
            await _serve_http(runtime, server, args.port)
    return 0


async def _session(runtime: Runtime, id: str | None) -> Session:
    if id is not None:
        with suppress(SessionNotFound):
            return await runtime.open_session(id)
    return await runtime.create_session(id=id)


async def _serve_http(runtime: Runtime, server: Server[Any], port: int) -> None:
    given = os.environ.get("TOOLBERTH_TOKEN", "").strip()
    token = given or secrets.token_urlsafe()
    runtime.secrets.add("TOOLBERTH_TOKEN", token)
    # On loopback, the SDK's app checks Host and Origin.
    app = server.streamable_http_app(max_request_body_size=_MAX_REQUEST_BYTES)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        sent = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or hmac.compare_digest(sent, f"Bearer {token}".encode()):
            await app(scope, receive, send)
        else:
            refusal = PlainTextResponse(
                "Send the bearer token.", 401, {"WWW-Authenticate": "Bearer"}
            )
            await refusal(scope, receive, send)

    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on port {port}: {error}") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"Serving http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr)
        if not given:
            print(f"Bearer token: {token}", file=sys.stderr)
        config = uvicorn.Config(
            guarded, log_level="warning", ws="none", timeout_graceful_shutdown=2
        )
        await uvicorn.Server(config).serve([listener])
