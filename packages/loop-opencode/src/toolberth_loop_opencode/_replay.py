"""A conversation's history as the events from which OpenCode restores a session."""

import itertools
import time
from typing import Any

from toolberth_gateway import Call, Conversation

from . import _PACKAGE

MODEL = {"providerID": "toolberth", "modelID": "toolberth"}


def events(conversation: Conversation, session: str, folder: str) -> list[dict[str, Any]]:
    log: list[dict[str, Any]] = []
    counter = itertools.count()
    # OpenCode orders messages by time and by id. These come before any that it makes.
    start = int(time.time() * 1000) - len(conversation.history) - 1

    def new_id(kind: str) -> str:
        return f"{kind}_{next(counter):012x}{conversation.token[:14]}"

    def add(kind: str, **data: object) -> None:
        place = {"id": new_id("evt"), "aggregateID": session, "seq": len(log)}
        log.append({**place, "type": f"{kind}.1", "data": {"sessionID": session, **data}})

    info: dict[str, object] = {
        "id": session,
        "slug": "toolberth",
        "title": "Toolberth",
        "projectID": "global",
        "directory": folder,
        "version": _PACKAGE.version,
        "time": {"created": start, "updated": start},
    }
    add("session.created", info=info)

    prompt = ""
    for now, said in enumerate(conversation.history, start):
        id = new_id("msg")
        info = {"id": id, "sessionID": session, "role": said.role, "agent": "toolberth"}
        if said.role == "user":
            prompt = id
            info |= {"model": MODEL, "time": {"created": now}}
        else:
            # Only the last answer's count is read.
            tokens = {"input": conversation.context_tokens, "output": 0, "reasoning": 0}
            info |= MODEL | {
                "parentID": prompt,
                "mode": "toolberth",
                "path": {"cwd": folder, "root": folder},
                "time": {"created": now, "completed": now},
                "cost": 0,
                "tokens": {**tokens, "cache": {"read": 0, "write": 0}},
                "finish": "tool-calls" if said.calls else "stop",
            }
        add("message.updated", info=info)
        texts: list[dict[str, object]] = [{"type": "text", "text": said.text}] if said.text else []
        for part in [*texts, *(_tool_part(call, now) for call in said.calls)]:
            part |= {"id": new_id("prt"), "sessionID": session, "messageID": id}
            add("message.part.updated", part=part, time=now)
    return log


def _tool_part(call: Call, now: int) -> dict[str, object]:
    state = {
        "status": "completed",
        "input": call.input,
        "output": call.output,
        "title": "",
        "metadata": {},
        "time": {"start": now, "end": now},
    }
    return {"type": "tool", "callID": call.id, "tool": call.name, "state": state}
