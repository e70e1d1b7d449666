"""The session API inside your own application, with each tenant confined to its sessions.

    ACME_KEY=... ZETA_KEY=... uvicorn mounted_server:app --app-dir examples

Then send `Authorization: Bearer KEY` to /agents/sessions, or open /agents/ for the viewer.
"""

import hmac
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from toolberth import Context, Preset, Runtime, tool
from toolberth_server import create_app, resume_sessions

KEYS = {tenant: os.environ[f"{tenant.upper()}_KEY"] for tenant in ("acme", "zeta")}
INVOICES = {"acme": ["A-1", "A-2"], "zeta": ["Z-1"]}


@tool(read_only=True, recovery="repeat")
async def invoices(ctx: Context) -> list[str]:
    """List the open invoices."""
    return INVOICES[ctx.metadata["tenant"]]  # From `authorize`, so a client cannot choose it.


def authorize(request: Request) -> dict[str, str] | None:
    sent = request.headers.get("authorization", "").encode()
    for tenant, key in KEYS.items():
        if hmac.compare_digest(sent, f"Bearer {key}".encode()):
            return {"tenant": tenant}
    return None


runtime = Runtime(
    journal="journal.db", tools=[invoices], secrets=KEYS, defaults=Preset(tools=["invoices"])
)


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with runtime:
        await resume_sessions(runtime)
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agents", create_app(runtime, authorize=authorize))
