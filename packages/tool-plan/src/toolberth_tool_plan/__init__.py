"""The `plan` tool. It changes the checkboxes of a `plan.md`, and leaves every other byte alone."""

import asyncio
import re
from typing import Annotated, Literal
from weakref import WeakValueDictionary

from pydantic import Field
from toolberth import Result, Subject, Tool, ToolError, hookimpl, tool
from toolberth_workspace import Workspace

__all__ = ["plan"]

STEP = re.compile(rb"(?:^|(?<=\A\xef\xbb\xbf))[ \t]*(?:[-*+]|\d+[.)]) +\[([ xX])\] *(.*)\n?", re.M)
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@tool(guidance="Write the plan before long work, and tick each step off.", recovery="repeat")
async def plan(
    action: Literal["create", "tick", "show", "clear"],
    workspace: Workspace,
    steps: Annotated[list[str], Subject("content"), Field(max_length=500)] = [],  # noqa: B006
    step: Annotated[int | None, Field(ge=1, description="For tick; the first is 1.")] = None,
) -> Result:
    """Keep a checklist in plan.md. create replaces the steps, and clear removes them."""
    async with _locks.setdefault(workspace.resource, asyncio.Lock()):  # Two ticks must both land.
        old = await _read(workspace)
        new = (
            old
            if action == "show"
            else _tick(old, step)
            if action == "tick"
            else STEP.sub(b"", old)
        )
        if action == "create":
            new = _add(new, steps)
        if new != old:
            await workspace.write("plan.md", new, force=True)
    found = [(m[1] != b" ", m[2].decode(errors="replace").strip()) for m in STEP.finditer(new)]
    lines = [f"{n}. [{'x' if done else ' '}] {text}" for n, (done, text) in enumerate(found, 1)]
    data = {"steps": [{"text": text, "done": done} for done, text in found]}
    return Result(text="\n".join(lines) or "The plan has no steps.", data=data)


async def _read(workspace: Workspace) -> bytes:
    try:
        content = await workspace.read_bytes("plan.md")
    except ToolError as error:
        if error.code != "not_found":
            raise
        return b""
    if b"\0" in content:
        raise ToolError("not_text", "plan.md is not UTF-8 text. Save it as UTF-8.")
    return content


def _tick(content: bytes, step: int | None) -> bytes:
    boxes = [found.start(1) for found in STEP.finditer(content)]
    if step is None or step > len(boxes):
        raise ToolError("invalid_input", f"Give the number of a step. The plan has {len(boxes)}.")
    at = boxes[step - 1]
    return content[:at] + b"x" + content[at + 1 :]


def _add(content: bytes, steps: list[str]) -> bytes:
    if not steps or not all(map(str.strip, steps)):
        raise ToolError("invalid_input", "Give the steps, none of them empty.")
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    content = content or b"# Plan\n\n"
    content += newline * (not content.endswith(b"\n"))
    return content + b"".join(b"- [ ] " + " ".join(s.split()).encode() + newline for s in steps)


@hookimpl
def toolberth_tools() -> list[Tool]:
    return [plan]
