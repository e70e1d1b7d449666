"""One operation on its way to a workspace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolberth import Context, ToolError

Json = dict[str, Any]

STOP_SECONDS = 8
"""How long cancelled work may take to stop before its outcome is given up as unknown."""


@dataclass(slots=True)
class Request:
    op: str
    args: Json
    ctx: Context | None = None
    key: str | None = None
    """Names an effect. A request without a key is safe to repeat."""
    repeated: bool = False
    """Whether it may have been sent before, by this process or an earlier one."""
    on_output: Callable[[bytes], object] | None = None
    stopped: Json | None = None
    """The last answer to a request that was cancelled."""

    @property
    def detached(self) -> bool:
        return self.ctx is not None and self.ctx.stop_reason == "detached"


def unknown(why: str) -> ToolError:
    message = f"{why} The call may have taken effect; check before you repeat it."
    return ToolError("outcome_unknown", message, status="unknown")
