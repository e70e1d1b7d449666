"""The `mcpServers` JSON file that many MCP clients share."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator
from toolberth import ConfigError


class Server(BaseModel):
    # Each client adds keys of its own, so unknown ones are no mistake.
    model_config = ConfigDict(defer_build=True, extra="ignore", coerce_numbers_to_str=True)

    type: str = ""
    command: str = ""
    args: list[str] = []
    cwd: Path = Path()
    env: dict[str, str] = {}
    url: str = Field(default="", validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    disabled: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if not self.disabled and bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        return self

    def settings(self, folder: Path) -> dict[str, Any]:
        if self.url:
            transport = "sse" if self.type.lower() == "sse" else "http"
            return {"url": self.url, "transport": transport, "headers": self.headers}
        return {"command": (self.command, *self.args), "cwd": folder / self.cwd, "env": self.env}


class _File(BaseModel):
    model_config = ConfigDict(defer_build=True)

    servers: dict[str, Server] = Field(validation_alias=AliasChoices("mcpServers", "servers"))


def read_servers(path: Path) -> dict[str, Server]:
    try:
        servers = _File.model_validate(json.loads(path.read_bytes())).servers
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"])) or "the top level"
        raise ConfigError(f"{path}: {key}: {problem['msg']}.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read {path} as JSON: {error}.") from None
    return {name: server for name, server in servers.items() if not server.disabled}
