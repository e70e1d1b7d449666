"""Offering a search over tool definitions instead of hundreds of them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from toolberth import Context, Message, Result, ToolDefinition, ToolResult, TurnContext, tool


@tool(
    read_only=True,
    recovery="repeat",
    guidance="More tools exist than are listed. Search for them; those found can then be called.",
)
async def search_tools(
    query: Annotated[str, Field(max_length=1000)],
    ctx: Context,
    limit: Annotated[int, Field(ge=1, le=20)] = 5,
) -> Result:
    """Find tools by words in their names and descriptions."""
    tools = [each for each in ctx.tools if "brought_by" in each.extra]
    words = [_words(f"{each.name} " * 3 + each.description) for each in tools]
    rarity = {
        word: math.log(1 + len(tools) / (1 + sum(word in each for each in words)))
        for word in _words(query)
    }
    scores = [sum(r * each[w] / (each[w] + 1) for w, r in rarity.items()) for each in words]
    best = sorted(range(len(tools)), key=lambda index: -scores[index])[:limit]
    found = [tools[index] for index in best if scores[index]]
    lines = [f"{each.name}: {' '.join(each.description.split())[:300]}" for each in found]
    text = "\n".join(lines) or f"None of the {len(tools)} tools matches. Try other words."
    return Result(text=text, data={"tools": [each.name for each in found]})


def _words(text: str) -> Counter[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return Counter(word.removesuffix("s") for word in re.findall(r"[^\W_]+", spaced.lower()))


class Offer:
    """With `search_tools` placed, a tool that an environment brought is offered once found."""

    def __init__(self, turn: TurnContext) -> None:
        self._turn = turn
        self._searching = any(each.name == search_tools.name for each in turn.tools)
        self._found: dict[str, None] = {}
        for message in turn.transcript if self._searching else ():
            self.learn(message)

    def learn(self, message: Message) -> None:
        for part in message.parts:
            if isinstance(part, ToolResult) and part.name == search_tools.name:
                self._found |= dict.fromkeys(re.findall(r"^([\w-]+): ", part.text, re.MULTILINE))

    @property
    def tools(self) -> Sequence[ToolDefinition]:
        tools = self._turn.tools
        if not self._searching:
            return tools
        brought = {each.name: each for each in tools if "brought_by" in each.extra}
        # Found tools go last, in the order found, so that the earlier prefix stays as it was.
        found = [brought[name] for name in self._found if name in brought]
        return [*(each for each in tools if each.name not in brought), *found]
