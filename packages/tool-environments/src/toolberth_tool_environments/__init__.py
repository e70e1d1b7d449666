"""The `environments` tool. What it may touch is fixed by its placement's `Grants`."""

from typing import Annotated, Any, Literal

from pydantic import Field
from toolberth import Context, Result, Tool, ToolError, hookimpl, tool

__all__ = ["environments"]

Action = Literal["list", "inspect", "create", "setup", "call", "reset", "delete"]


@tool(
    guidance="List first: it gives the refs, the templates and the tools that you can call. "
    "Reset and delete lose an environment's files.",
    recovery="resume",
    timeout=None,  # The tool that it calls has its own.
)
async def environments(
    action: Action,
    ctx: Context,
    ref: Annotated[str | None, Field(description="From list or create, as it is.")] = None,
    template: Annotated[str | None, Field(description="For create.")] = None,
    tool: Annotated[str | None, Field(description="For call.")] = None,
    input: Annotated[dict[str, Any] | None, Field(description="For call.")] = None,
) -> object:
    """Manage environments, and call tools in them."""
    control = ctx.environments
    if ctx.recovering and action in ("create", "reset", "delete"):
        message = f"The application stopped during this {action}. List to see how things stand."
        raise ToolError("outcome_unknown", message, status="unknown")
    match action:
        case "list":
            return {
                "environments": control.list(),
                "templates": control.templates(),
                "max_instances": control.grants.max_instances,
                "tools": control.grants.tools,
            }
        case "inspect":
            granted = [ctx.runtime.tools[name].definition for name in control.grants.tools]
            tools = [each.model_dump(exclude={"extra"}) for each in granted]
            return control.inspect(_given(ref, "ref")).model_dump() | {"tools": tools}
        case "create":
            return await control.create(_given(template, "template"))
        case "setup":
            return await control.start(_given(ref, "ref"))
        case "call":
            return await control.call(_given(ref, "ref"), _given(tool, "tool"), input or {})
        case "reset":
            return await control.reset(_given(ref, "ref"))
        case "delete":
            await control.delete(_given(ref, "ref"))
            return Result(text=f"Deleted {ref}.", data={"deleted": ref})


def _given(value: str | None, name: str) -> str:
    if not value:
        raise ToolError("invalid_input", f"This action needs `{name}`.")
    return value


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [environments]
