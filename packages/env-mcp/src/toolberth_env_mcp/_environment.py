"""The operator's description of an MCP server."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator
from toolberth import (
    Berth,
    ConfigError,
    Environment,
    Instance,
    LocalPath,
    Tool,
    ToolDefinition,
    ToolError,
)

from ._servers_file import read_servers

_Values = Mapping[str, str] | Callable[[Mapping[str, Any]], Mapping[str, str]]


class MCP(Environment):
    """An MCP server, given by exactly one of `command`, `url`, `file` and `client`.

    `${NAME}` and `${NAME:-default}` in a command, a URL, `env` or `headers` are read from the
    application's environment when it connects.
    """

    kind: ClassVar[str] = "mcp"

    command: tuple[str, ...] = ()
    cwd: LocalPath = Field(default=Path(), validate_default=True)
    env: _Values = Field(default_factory=dict, exclude=True, repr=False)
    url: str | None = None
    transport: Literal["http", "sse"] = "http"
    headers: _Values = Field(default_factory=dict, exclude=True, repr=False)
    file: LocalPath | None = None
    """A JSON file with an `mcpServers` object."""
    server: str | None = None
    """The entry of `file` to use. By default it is the one named like this environment."""
    client: Any = Field(default=None, exclude=True, repr=False)
    """A connected `mcp.Client`, which the application opens and closes."""
    prefix: str = ""
    connect_timeout: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.command, self.url, self.file, self.client))) != 1:
            raise ValueError("give exactly one of command, url, file and client")
        return self

    @classmethod
    def from_file(cls, path: str | Path) -> dict[str, Self]:
        """One environment for each enabled server of an `mcpServers` file, by name."""
        return {name: cls(file=Path(path), server=name) for name in read_servers(Path(path))}

    @property
    def portable(self) -> bool:
        return True

    @property
    def confined(self) -> bool:
        return False

    async def discover(self, berth: Berth) -> Sequence[ToolDefinition]:
        from ._connection import Connection

        connection = Connection(self._resolved(berth), berth)
        try:
            listed = await connection.list_tools()
        except ToolError as error:
            raise ConfigError(error.message) from None
        finally:
            await connection.close()
        return [
            ToolDefinition(
                name=self.prefix + tool.name,
                description=tool.description or "",
                input_schema=tool.input_schema,
                extra={"name": tool.name},
            )
            for tool in listed
        ]

    def tool(self, definition: ToolDefinition) -> Tool:
        from ._tools import ServerTool

        return ServerTool(definition)

    async def start(self, berth: Berth) -> Instance:
        from ._connection import Connection

        return Connection(self._resolved(berth), berth)

    def _resolved(self, berth: Berth) -> Self:
        # The file is read at each start, so the credentials in it never reach the journal.
        if self.file is None:
            return self
        servers, name = read_servers(self.file), self.server or berth.name
        if name not in servers:
            known = ", ".join(servers) or "none"
            raise ConfigError(f'{self.file} has no enabled server "{name}". It has: {known}.')
        return self.model_copy(update=servers[name].settings(self.file.parent))
