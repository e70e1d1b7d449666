"""Give an agent of the OpenAI Agents SDK journaled tools. Needs OPENAI_API_KEY."""

import asyncio
import json

from agents import Agent, FunctionTool, RunConfig, Runner
from toolberth import Runtime, Session, ToolDefinition


def as_function(session: Session, tool: ToolDefinition) -> FunctionTool:
    async def call(_: object, arguments: str) -> str:
        return (await session.call(tool.name, json.loads(arguments))).text

    schema = tool.input_schema
    return FunctionTool(tool.name, tool.description, schema, call, strict_json_schema=False)


async def main() -> None:
    async with Runtime(journal="journal.db") as runtime:
        session = await runtime.create_session(tools=["ls", "read"])
        agent = Agent(
            "Explorer",
            instructions=session.instructions,
            tools=[as_function(session, tool) for tool in session.all_tools],
        )
        private = RunConfig(tracing_disabled=True)  # The SDK would upload the tools' output.
        print((await Runner.run(agent, "What is in this folder?", run_config=private)).final_output)

        async for event in session.events(kind="tool."):
            print(event.kind)


asyncio.run(main())
