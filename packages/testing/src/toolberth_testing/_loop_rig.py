"""What the loop suite drives a loop with: a model, tools, and a journal that can be made to fail.

Run as a program, it plays one turn whose tool kills the process.
"""

import asyncio
import os
import pickle
import signal
import sys
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from toolberth import (
    Context,
    Loop,
    Media,
    Message,
    ModelRequest,
    ModelResponse,
    Permit,
    PermitRequest,
    Reasoning,
    Result,
    Runtime,
    Session,
    Text,
    ToolCall,
    ToolError,
    ToolResult,
    Usage,
    hookimpl,
    tool,
)

from ._faults import FailingJournal
from ._scripted import ScriptedModel

WINDOW = 20_000
SUMMARY = "A summary of the work so far."
IMAGE = Media.of(b"\x89PNG\r\n\x1a\n stands for a picture", "image/png")
HANG = object()
"""A step at which the model never answers."""


def call(name: str, /, **input: object) -> ToolCall:
    return ToolCall(name=name, input=input)


def answer(*parts: Text | Reasoning | ToolCall, tokens: int = 100) -> ModelResponse:
    usage = Usage(requests=1, input_tokens=tokens, output_tokens=10, cost=0.5)
    return ModelResponse(message=Message(role="assistant", parts=parts), usage=usage)


@dataclass
class Scene:
    """One session's script, and all that its model and tools saw."""

    script: deque[object] = field(default_factory=deque)
    requests: list[ModelRequest] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)
    hanging: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)
    meeting: asyncio.Barrier = field(default_factory=lambda: asyncio.Barrier(2))

    @property
    def results(self) -> list[ToolResult]:
        """Those in the last request, which must answer its calls one for one."""
        parts = [part for message in self.requests[-1].messages for part in message.parts]
        results = [part for part in parts if isinstance(part, ToolResult)]
        assert [each.id for each in results] == [p.id for p in parts if isinstance(p, ToolCall)]
        return results

    @property
    def last_request_text(self) -> str:
        return "\n".join(message.text for message in self.requests[-1].messages)


async def _answer(scenes: dict[str, Scene], request: ModelRequest) -> Any:
    scene = scenes[request.session_id]
    scene.requests.append(request)
    scene.effects.append("model")
    step = scene.script.popleft() if request.purpose == "step" else SUMMARY
    if step is HANG:
        request.on_delta("text", "So far")
        scene.hanging.set()
        await asyncio.Future()
    return step


def _scene(ctx: Context) -> Scene:
    scene: Scene = ctx.deps[ctx.session_id]
    return scene


@tool
async def echo(text: str, ctx: Context) -> str:
    """Say the text."""
    _scene(ctx).effects.append("echo")
    return text


@tool
async def guarded(ctx: Context) -> str:
    """Needs an approval."""
    _scene(ctx).effects.append("guarded")
    return "approved work"


@tool
async def meet(name: str, ctx: Context) -> str:
    """Return once a second call is running too."""
    await _scene(ctx).meeting.wait()
    return name


@tool
async def fail() -> str:
    """Always fails."""
    raise ToolError("broken", "The disk is on fire.")


@tool
async def picture() -> Result:
    """Show an image."""
    return Result(text="A picture.", media=(IMAGE,))


@tool
async def hang(ctx: Context, background: bool = False) -> str:
    """Wait until released."""
    scene = _scene(ctx)
    scene.effects.append("hang")
    if background:
        await ctx.release("Started.")
    scene.hanging.set()
    await scene.released.wait()
    return "late result"


@tool
async def crash(path: str) -> str:
    """Leave a line in a file, and kill the application."""
    with open(path, "a") as file:
        file.write("ran\n")
    os.kill(os.getpid(), signal.SIGKILL)
    return "unreachable"


TOOLS = [echo, guarded, meet, fail, picture, hang, crash]


class _Rules:
    @hookimpl
    def toolberth_permit(self, request: PermitRequest) -> Permit | None:
        return Permit("ask") if request.name == "guarded" else None


class Rig:
    def __init__(self, journal: Path, loop: Loop) -> None:
        self.path, self.journal, self.loop = journal, FailingJournal(journal), loop
        self.scenes: dict[str, Scene] = defaultdict(Scene)
        model = ScriptedModel(partial(_answer, self.scenes), context_window=WINDOW)
        self.runtime = Runtime(
            journal=self.journal,
            tools=TOOLS,
            models={"scripted": model},
            loops=[loop],
            deps=self.scenes,
            plugins=[_Rules()],
        )

    async def start(self, *script: object, **options: Any) -> tuple[Session, Scene]:
        session = await self.runtime.create_session(
            [each.name for each in TOOLS], model="scripted", **{"loop": self.loop, **options}
        )
        scene = self.scenes[session.id]
        scene.script.extend(script)
        return session, scene


async def _play_until_killed(journal: Path, loop: Loop, session: str, path: str) -> None:
    rig = Rig(journal, loop)
    async with rig.runtime:
        script = "The word is plum.", call("crash", path=path)
        victim, _ = await rig.start(*script, id=session)
        await victim.send("Pick a word.")
        await victim.send("Now crash.")


if __name__ == "__main__":
    asyncio.run(_play_until_killed(*pickle.load(sys.stdin.buffer)))
