"""The `[server]` section of the configuration."""

from pydantic import Field
from toolberth import Runtime, Settings


class ServerSettings(Settings):
    environment: str | None = None
    """Where actions run programs and reach files. Without it, those kinds are refused."""
    allow: tuple[str, ...] = ("*",)
    """Hosts that the network kinds may reach; `*` is every public address."""
    nameserver: tuple[str, int] | None = None
    hosts: tuple[str, ...] = ()
    """Names that this server is reached by, besides loopback."""
    origins: tuple[str, ...] = ()
    """Other sites whose pages may send requests."""
    max_request_bytes: int = Field(default=32 << 20, gt=0)


def settings_of(runtime: Runtime) -> ServerSettings:
    return runtime.options.get("server") or ServerSettings()
