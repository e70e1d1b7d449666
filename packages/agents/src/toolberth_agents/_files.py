"""Reading one agent file: YAML front matter, and then the prompt."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field
from toolberth import ConfigError, Settings

MAX_BYTES = 2**20
MAX_FRONT_MATTER = 64 * 2**10


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _as_table(rule: object) -> object:
    return rule if isinstance(rule, dict) else {"*": rule}


Action = Annotated[Literal["allow", "deny", "ask"], BeforeValidator(_lower)]
Rules = Annotated[dict[str, Action], BeforeValidator(_as_table)]
Positive = Annotated[int, Field(ge=1)] | None


class ToolSettings(Settings):
    limit: Positive = None
    line_numbers: bool | None = None
    max_line_length: Positive = None
    timeout_ms: Positive = None
    max_timeout_ms: Positive = None
    max_response_size: Positive = None


class Agent(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field(min_length=1)
    description: str = Field(min_length=1)
    prompt: str = ""
    mode: Annotated[Literal["all", "primary", "subagent"], BeforeValidator(_lower)] = "all"
    model: str | None = None
    permission: Annotated[dict[str, Rules], BeforeValidator(_as_table)] = {}  # noqa: RUF012
    tools: dict[str, bool] = {}  # noqa: RUF012
    """OpenCode's older way to turn a tool off."""
    tool_settings: dict[str, ToolSettings] = {}  # noqa: RUF012
    temperature: float | None = None
    top_p: float | None = None
    options: dict[str, Any] = {}  # noqa: RUF012
    steps: Positive = None
    hidden: bool = False
    disable: bool = False
    color: str | None = None


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is over 1 MiB.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_front_matter(path: Path) -> dict[str, Any]:
    """The keys as written, with the body under `prompt`."""
    import yaml

    found = re.match(
        r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", read_text(path), re.DOTALL | re.MULTILINE
    )
    if not found:
        raise ConfigError(
            f'{path}: it must begin with "description: ..." between two lines of ---.'
        )
    if len(found[1]) > MAX_FRONT_MATTER:
        raise ConfigError(f"{path}: the front matter is over 64 KiB.")
    # People write "description: Use when: ...", which OpenCode accepts and YAML does not.
    front = re.sub(
        r"""^(description:) +([^\s'"|>].*: .*)$""", r"\1 |-\n  \2", found[1], flags=re.MULTILINE
    )
    try:
        depth = aliases = 0
        for event in yaml.parse(front, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)  # They can make a short file huge.
            if max(depth, aliases) > 16:
                raise ConfigError(f"{path}: the front matter has over 16 levels or aliases.")
        keys = yaml.safe_load(front) or {}
    except (yaml.YAMLError, ValueError) as error:
        problem = " ".join(str(error).replace('"<unicode string>"', "the front matter").split())
        raise ConfigError(f"{path}: the front matter is not valid YAML: {problem}") from None
    if not isinstance(keys, dict):
        raise ConfigError(
            f'{path}: the front matter must be keys and values, as "description: ...".'
        )
    written = {str(key).lower(): value for key, value in keys.items() if value is not None}
    return written | {"prompt": found[2].strip()}
