"""The operator's description of an API that serves tools."""

from collections.abc import Callable, Mapping, Sequence
from ipaddress import ip_address
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pydantic import Field, field_validator
from toolberth import Berth, Environment, Instance, Tool, ToolDefinition


class HTTP(Environment):
    """Tools served at `url`, by `create_app` or by anything that speaks its wire format."""

    kind: ClassVar[str] = "http"

    url: str
    token: str | Callable[[Mapping[str, Any]], str] | None = Field(
        default=None, exclude=True, repr=False
    )
    """The bearer token, or a function of the session's metadata that gives it."""
    token_env: str | None = None
    """The environment variable that holds the token."""
    prefix: str = ""

    @field_validator("url")
    @classmethod
    def _is_safe_for_a_token(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give an address such as https://api.example.com/agent")
        if parts.scheme == "http" and not _is_loopback(parts.hostname):
            raise ValueError("https is required, except on loopback")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("the URL is journaled, so it takes no credentials and no query")
        return url.rstrip("/")

    @property
    def portable(self) -> bool:
        return True

    async def discover(self, berth: Berth) -> Sequence[ToolDefinition]:
        from ._client import Endpoint

        return await Endpoint(self, berth).definitions()

    def tool(self, definition: ToolDefinition) -> Tool:
        from ._client import ServedTool

        return ServedTool(definition)

    async def start(self, berth: Berth) -> Instance:
        from ._client import Endpoint

        return Endpoint(self, berth)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
