"""Toolberth's own agent loop."""

from toolberth import Loop, Tool, hookimpl

from ._loop import Native
from ._search import search_tools

__all__ = ["Native"]


@hookimpl
def toolberth_loops() -> list[type[Loop]]:
    return [Native]


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [search_tools]
