"""Commands that the operator fixed, each offered to the model as a tool."""

from typing import Any

from pydantic import Field, model_validator
from toolberth import Context, Result, Settings, Tool, ToolDefinition, ToolError
from toolberth_workspace import Workspace


class FixedCommand(Settings):
    """A program and its arguments. A bare list is short for one with only `argv`."""

    argv: tuple[str, ...] = Field(min_length=1)
    description: str = ""
    timeout: float = Field(default=120, gt=0)
    stdin: bool = False
    """Whether the model may give text for standard input. It can never give arguments."""

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: object) -> object:
        return {"argv": value} if isinstance(value, list | tuple) else value

    def define(self, name: str) -> ToolDefinition:
        properties = {"stdin": {"type": "string"}} if self.stdin else {}
        return ToolDefinition(
            name=name,
            description=self.description or f"Run `{' '.join(self.argv)}`.",
            input_schema={"type": "object", "properties": properties},
        )


class CommandTool(Tool):
    recovery = "resume"
    timeout = None  # The workspace enforces the command's, also while the application is down.

    def __init__(self, definition: ToolDefinition, command: FixedCommand | None) -> None:
        super().__init__(definition)
        self._command = command

    def validate(self, input: dict[str, Any]) -> dict[str, Any]:
        if "stdin" not in self.definition.input_schema["properties"]:
            return {}
        if not isinstance(stdin := input.get("stdin", ""), str):
            raise ToolError("invalid_input", f"Invalid input for {self.name}. stdin must be text.")
        return {"stdin": stdin}

    async def run(self, arguments: dict[str, Any], ctx: Context) -> Result:
        if (command := self._command) is None:
            raise ToolError("not_found", f'The operator has withdrawn the command "{self.name}".')
        workspace = await ctx.need(Workspace)
        stdin = arguments.get("stdin", "").encode(errors="replace")
        ran = await workspace.exec(command.argv, stdin=stdin, timeout=command.timeout)
        text = (ran.stdout + ran.stderr).decode(errors="replace")
        if ran.timed_out:
            message = f"The command was stopped after {command.timeout:g} seconds."
            return Result.failed("timeout", message, status="timeout", text=text)
        if ran.exit_code:
            text += f"\n[exit code {ran.exit_code}]"
        return Result(text=text, data={"exit_code": ran.exit_code})
