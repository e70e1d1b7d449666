"""The `[permissions]` and `[approvals]` sections."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, RootModel
from toolberth import Settings

Action = Literal["allow", "deny", "ask"]


def _as_table(rule: object) -> object:
    """`write = "allow"` is short for a table with the one pattern `*`."""
    table = rule if isinstance(rule, dict) else {"*": rule}
    return {k: v.strip().lower() if isinstance(v, str) else v for k, v in table.items()}


Table = Annotated[dict[str, Action], BeforeValidator(_as_table)]


class Permissions(RootModel[dict[str, Table]]):
    """By tool, patterns and their actions. Both are read in order, and the last match wins."""

    model_config = ConfigDict(defer_build=True)


class Approvals(Settings):
    host: Literal["ask", "allow"] = "allow"
    """For a command or code that a model would run unconfined, where no rule decides."""
