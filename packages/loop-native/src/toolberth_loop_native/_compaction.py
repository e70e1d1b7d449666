"""Replacing the older part of a conversation with a summary."""

import json
from collections.abc import Iterator

from toolberth import Media, Message, ModelResponse, Text, ToolCall, ToolResult, TurnContext

CHARS_PER_TOKEN = 3
"""Low for prose and about right for code, so that estimates err toward compacting early."""
MEDIA_TOKENS = 1600
FULL, KEPT, SUMMARISED = 0.85, 0.2, 0.6
"""Shares of the window: when to compact, what stays as it is, and what the summariser reads."""
LONGEST_EXCERPT = 4000

INSTRUCTIONS = """\
You are given the record of an agent's work. Write the notes that it needs to carry on without \
that record: the user's requests and constraints, decisions made, files and other things changed, \
what was learned, what failed, and what remains. Keep names, paths and figures exact."""


def is_due(turn: TurnContext, window: int | None) -> bool:
    if not window or not turn.context_tokens:
        return False
    tokens = turn.context_tokens
    for message in reversed(turn.transcript):
        if message.role == "assistant":
            break
        tokens += estimate(message)
    return tokens > FULL * window


def estimate(message: Message) -> int:
    media = sum(
        len(part.media) if isinstance(part, ToolResult) else isinstance(part, Media)
        for part in message.parts
    )
    return len(message.model_dump_json()) // CHARS_PER_TOKEN + media * MEDIA_TOKENS


class Plan:
    """One compaction. Each higher `squeeze` keeps and reads half as much."""

    def __init__(self, turn: TurnContext, window: int | None, squeeze: int) -> None:
        self._turn, transcript = turn, turn.transcript
        sizes = [estimate(message) for message in transcript]
        room = min(window or sum(sizes), sum(sizes)) / 2 ** (squeeze - 1)
        self._readable = int(max(SUMMARISED * room * CHARS_PER_TOKEN, LONGEST_EXCERPT))
        self._cut, kept = len(transcript), 0
        for index in range(len(transcript) - 1, 0, -1):
            kept += sizes[index]
            if kept > KEPT * room:
                break
            if transcript[index].role != "tool":  # Results stay with the calls they answer.
                self._cut = index

    async def summarise(self) -> ModelResponse:
        # As text: a provider would refuse old calls and signed reasoning under other instructions.
        older = self._turn.transcript[: self._cut]
        record = _excerpt("\n\n".join(line for m in older for line in _lines(m)), self._readable)
        request = [Message.user(record)]
        return await self._turn.ask(request, purpose="compaction", instructions=INSTRUCTIONS)

    async def apply(self, summary: ModelResponse) -> None:
        turn = self._turn
        text = f"[Earlier messages were replaced with these notes.]\n{summary.text}"
        kept = turn.transcript[self._cut :]
        if not any(message.role == "user" and turn.prompt in message.text for message in kept):
            text += (
                f"\n\n[The latest request, as written:]\n{_excerpt(turn.prompt, LONGEST_EXCERPT)}"
            )
        await turn.compact(text, keep=len(kept))


def _lines(message: Message) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text):
            yield f"{message.role}: {part.text}"
        elif isinstance(part, ToolCall):
            input = json.dumps(part.input, ensure_ascii=False)
            yield f"call to {part.name}: {_excerpt(input, LONGEST_EXCERPT)}"
        elif isinstance(part, ToolResult):
            yield f"result of {part.name} ({part.status}): {_excerpt(part.text, LONGEST_EXCERPT)}"
        elif isinstance(part, Media):
            yield f"{message.role} attached {part.name or part.media_type}"


def _excerpt(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 3]}\n[...]\n{text[-2 * size // 3 :]}"
