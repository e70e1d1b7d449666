"""Give a LangGraph graph journaled tools. Needs OPENAI_API_KEY."""

import asyncio
from typing import Any

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from toolberth import Runtime, Session, ToolDefinition


def as_structured(session: Session, tool: ToolDefinition) -> StructuredTool:
    async def call(**input: Any) -> str:
        return (await session.call(tool.name, input)).text

    return StructuredTool(
        name=tool.name, description=tool.description, args_schema=tool.input_schema, coroutine=call
    )


async def main() -> None:
    async with Runtime(journal="journal.db") as runtime:
        session = await runtime.create_session(tools=["ls", "read"])
        tools = [as_structured(session, tool) for tool in session.all_tools]
        model = ChatOpenAI(model="gpt-6.1-sol").bind_tools(tools)

        async def ask(state: MessagesState) -> MessagesState:
            messages = [SystemMessage(session.instructions), *state["messages"]]
            return {"messages": [await model.ainvoke(messages)]}

        graph = StateGraph(MessagesState).add_node(ask).add_node("tools", ToolNode(tools))
        graph.add_edge(START, "ask").add_edge("tools", "ask")
        graph.add_conditional_edges("ask", tools_condition)
        question: MessagesState = {"messages": [HumanMessage("What is in this folder?")]}
        print((await graph.compile().ainvoke(question))["messages"][-1].text)

        async for event in session.events(kind="tool."):
            print(event.kind)


asyncio.run(main())
