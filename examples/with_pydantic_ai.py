"""Give a pydantic-ai agent journaled tools. Needs OPENAI_API_KEY."""

import asyncio

from pydantic_ai import Agent
from toolberth import Runtime
from toolberth_pydantic_ai import SessionToolset


async def main() -> None:
    async with Runtime(journal="journal.db") as runtime:
        session = await runtime.create_session(tools=["ls", "read"])
        agent = Agent("openai:gpt-6.1-sol", toolsets=[SessionToolset(session)])
        print((await agent.run("What is in this folder?")).output)

        async for event in session.events(kind="tool."):
            print(event.kind)


asyncio.run(main())
