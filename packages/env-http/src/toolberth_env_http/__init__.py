"""The `http` environment, and the ASGI app that serves tools to it."""

from collections.abc import Awaitable, Callable, Iterable

from toolberth import Environment, Tool, hookimpl

from ._environment import HTTP

__all__ = ["HTTP", "create_app"]


def create_app(
    tools: Iterable[Tool], *, token: str | Iterable[str], deps: object = None
) -> Callable[..., Awaitable[None]]:
    """An ASGI app that serves the tools to callers who have the token, or one of several."""
    from ._app import ToolServer

    return ToolServer(tools, [token] if isinstance(token, str) else list(token), deps).app


@hookimpl
def toolberth_environments() -> list[type[Environment]]:
    return [HTTP]
