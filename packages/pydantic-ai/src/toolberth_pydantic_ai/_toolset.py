from typing import Any

from pydantic_ai import BinaryContent, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema
from toolberth import Session

# The session validates, so that a refused call is journaled like any other.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class SessionToolset(AbstractToolset[Any]):
    """Offers the session's tools and their guidance. The application opens and closes it."""

    def __init__(self, session: Session, *, id: str = "toolberth") -> None:
        self._session, self._id = session, id

    @property
    def id(self) -> str:
        return self._id

    async def get_instructions(self, ctx: RunContext[Any]) -> str | None:
        return self._session.instructions or None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            each.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=each.name,
                    description=each.description,
                    parameters_json_schema=each.input_schema,
                ),
                max_retries=ctx.max_retries,
                args_validator=_ANY_OBJECT,
            )
            for each in self._session.tools
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> ToolReturn:
        result = await self._session.call(name, tool_args)
        if result.status != "ok":
            raise ToolFailed(result.text)
        files = [BinaryContent(m.content or b"", media_type=m.media_type) for m in result.media]
        return ToolReturn(result.text, content=files or None, metadata=result.data)
