"""The `mcp` environment: tools that an MCP server brings."""

from toolberth import Environment, hookimpl

from ._environment import MCP

__all__ = ["MCP"]


@hookimpl
def toolberth_environments() -> list[type[Environment]]:
    return [MCP]
