"""The model requests made for upstream, each attempt journaled."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from toolberth import Message, ModelError, ModelResponse, Text, ToolResult, TurnContext, TurnStopped

LONGEST_WAIT = 60
CHARACTERS_PER_TOKEN = 4


class Asking:
    def __init__(self, turn: TurnContext, max_output_tokens: int | None, retries: int) -> None:
        self._turn, self._max_output_tokens, self._retries = turn, max_output_tokens, retries

    @property
    def context_tokens(self) -> int:
        """As the provider counted, or else an estimate."""
        if self._turn.context_tokens:
            return self._turn.context_tokens
        parts = (part for message in self._turn.transcript for part in message.parts)
        size = sum(len(part.text) for part in parts if isinstance(part, Text | ToolResult))
        return size // CHARACTERS_PER_TOKEN + 1

    async def step(self) -> ModelResponse:
        turn = self._turn
        return await self._retrying(
            lambda: turn.ask(
                turn.transcript,
                instructions=turn.instructions,
                tools=turn.tools,
                max_output_tokens=self._max_output_tokens,
            )
        )

    async def summary(self, instructions: str, text: str, cuts: int = 3) -> str:
        try:
            response = await self._retrying(
                lambda: self._turn.ask(
                    [Message.user(text)],
                    purpose="compaction",
                    instructions=instructions,
                    max_output_tokens=self._max_output_tokens,
                )
            )
        except ModelError as error:
            if error.code != "context_overflow" or not cuts:
                raise
            # The task is at the start; the latest work and upstream's request are at the end.
            quarter = len(text) // 4
            shorter = f"{text[:quarter]}\n[... left out ...]\n{text[-quarter:]}"
            return await self.summary(instructions, shorter, cuts - 1)
        if not response.text.strip():
            raise TurnStopped("compaction_failed", "The model gave an empty summary.")
        return response.text.strip()

    async def _retrying(self, ask: Callable[[], Awaitable[ModelResponse]]) -> ModelResponse:
        # Upstream's own retries are no use here: each has a different idea of what is worth one.
        for attempt in range(self._retries):
            try:
                return await ask()
            except ModelError as error:
                if not error.retryable:
                    raise
                wait = error.retry_after or 2**attempt * random.uniform(0.4, 0.6)
            await asyncio.sleep(min(wait, LONGEST_WAIT))
        return await ask()
