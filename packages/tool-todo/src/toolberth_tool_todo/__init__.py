"""The `todo` tool. The list is kept in the session's journal."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from toolberth import Context, Result, Tool, ToolError, hookimpl, tool

__all__ = ["todo"]

_MARKS = {"pending": " ", "in_progress": ">", "completed": "x", "cancelled": "-"}


class Item(BaseModel):
    model_config = ConfigDict(defer_build=True)

    content: str = Field(min_length=1, max_length=2000)
    status: Literal["pending", "in_progress", "completed", "cancelled"] = "pending"

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"content": value} if isinstance(value, str) else value


@tool(
    guidance="For work of several steps, keep a list and mark each step as you finish it.",
    recovery="repeat",
)
async def todo(
    action: Literal["get", "set"],
    ctx: Context,
    items: Annotated[list[Item] | None, Field(max_length=500)] = None,
) -> Result:
    """Get your to-do list, or set the whole of it."""
    if action == "set":
        if items is None:
            raise ToolError("invalid_input", "Give items. An empty list clears the to-do list.")
        ctx.remember("todo", [item.model_dump() for item in items])
    current = ctx.recall("todo", [])
    text = "\n".join(f"[{_MARKS[item['status']]}] {item['content']}" for item in current)
    return Result(text=text or "The list is empty.", data={"items": current})


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [todo]
