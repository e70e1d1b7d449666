"""A model that plays a script."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeAlias

from toolberth import (
    Message,
    Model,
    ModelError,
    ModelRequest,
    ModelResponse,
    Reasoning,
    Text,
    ToolCall,
    Usage,
)

Piece: TypeAlias = str | tuple[str, Mapping[str, Any]] | Text | Reasoning | ToolCall
Answer: TypeAlias = Piece | list[Piece] | ModelResponse | Exception
Step: TypeAlias = Answer | Callable[[ModelRequest], Answer | Awaitable[Answer]]


class ScriptedModel(Model):
    """Answers each request with the script's next step.

    A string is an answer, a pair is a tool call, and a list is several of those in one answer.
    An exception is raised, a `ModelResponse` is given as it is, and a function of the request
    gives any of these. A function in place of the script answers every request.
    """

    def __init__(
        self,
        script: Iterable[Step] | Callable[[ModelRequest], Answer | Awaitable[Answer]],
        *,
        name: str = "script",
        context_window: int | None = None,
        keep_requests: bool = True,
    ) -> None:
        self.name, self.context_window = name, context_window
        self.requests: list[ModelRequest] = []
        """What it has been asked, for assertions."""
        self._steps = iter(lambda: script, None) if callable(script) else iter(script)
        self._keep_requests = keep_requests

    async def answer(self, request: ModelRequest) -> ModelResponse:
        if self._keep_requests:
            self.requests.append(request)
        step: Any = next(self._steps, None)
        if step is None:
            raise ModelError("script_ended", "The scripted model has no step left.")
        if callable(step):
            step = step(request)
            step = await step if inspect.isawaitable(step) else step
        if isinstance(step, Exception):
            raise step
        response = step if isinstance(step, ModelResponse) else _respond(step, request)
        for part in response.message.parts:
            if isinstance(part, Text | Reasoning):
                for word in re.findall(r"\S+\s*|\s+", part.text):
                    request.on_delta(part.type, word)
        return response


def _respond(step: Piece | list[Piece], request: ModelRequest) -> ModelResponse:
    pieces = step if isinstance(step, list) else [step]
    message = Message(role="assistant", parts=tuple(map(_part, pieces)))
    # Made-up counts that grow with the conversation, so that limits can be tested.
    usage = Usage(input_tokens=10 * len(request.messages), output_tokens=10 * len(pieces))
    stop: Any = "tool_calls" if message.tool_calls else "end"
    return ModelResponse(message=message, stop=stop, usage=usage)


def _part(piece: Piece) -> Text | Reasoning | ToolCall:
    if isinstance(piece, str):
        return Text(text=piece)
    return ToolCall(name=piece[0], input=dict(piece[1])) if isinstance(piece, tuple) else piece
