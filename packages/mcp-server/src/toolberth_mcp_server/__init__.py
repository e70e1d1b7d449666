"""`toolberth mcp`, and the MCP server behind it."""

from typing import TYPE_CHECKING, Any

from toolberth import Command, Session, hookimpl

if TYPE_CHECKING:
    from mcp.server import Server

__all__ = ["create_server"]


def create_server(session: Session) -> "Server[Any]":
    """A server of the MCP SDK that offers the session's tools. It authenticates nobody."""
    from ._server import Door

    return Door(session).server


@hookimpl
def toolberth_commands() -> list[Command]:
    return [Command("mcp", "serve the tools to an MCP client", f"{__name__}._command:command")]
