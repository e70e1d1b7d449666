"""As much of OpenAI's Responses protocol as the upstream programs use."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

from ._history import GO_ON, Item, Said

Json = dict[str, Any]
SYSTEM = ("system", "developer")


def tool_names(request: Json) -> set[str]:
    """Every tool that the request offers. A hosted one has only a type."""
    extra = [item for item in request["input"] if item.get("type") == "additional_tools"]
    offered = [tool for holder in [request, *extra] for tool in holder.get("tools") or ()]
    return {tool.get("name") or tool["type"] for tool in offered}


def instructions(request: Json) -> str:
    texts = [_text(item["content"]) for item in request["input"] if item.get("role") in SYSTEM]
    return "\n\n".join(filter(None, [request.get("instructions"), *texts]))


def items(request: Json) -> list[Item]:
    found = []
    for item in request["input"]:
        if item.get("type") == "function_call":
            name = item["name"].removeprefix("tb_")
            found.append(Item("call", f"{name} {item['arguments']}", item["call_id"]))
        elif item.get("type") == "function_call_output":
            found.append(Item("result", _text(item["output"]), item["call_id"]))
        elif item.get("role") in ("user", "assistant"):
            found.append(Item(item["role"], _text(item["content"])))
    return [item for item in found if item.text != GO_ON]


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def answer(said: Said, tokens: int) -> Iterator[Json]:
    """The events of a whole answer, after which the context holds `tokens`."""
    id = secrets.token_hex(12)
    response = {"id": f"resp_{id}", "object": "response", "created_at": 0, "model": "toolberth"}
    yield {"type": "response.created", "response": {**response, "output": []}}
    output: list[Json] = []
    if said.text:
        content = [{"type": "output_text", "text": said.text, "annotations": []}]
        output.append(
            {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": content}
        )
    output += [
        {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": call.id,
            "name": call.name,
            "arguments": json.dumps(call.input),
        }
        for call in said.calls
    ]
    for index, item in enumerate(output):
        at = {"output_index": index}
        if item["type"] == "message":
            yield {"type": "response.output_item.added", **at, "item": {**item, "content": []}}
            delta = {"item_id": item["id"], "content_index": 0, "delta": said.text}
            yield {"type": "response.output_text.delta", **at, **delta}
        else:
            yield {"type": "response.output_item.added", **at, "item": {**item, "arguments": ""}}
        yield {"type": "response.output_item.done", **at, "item": {**item, "status": "completed"}}
    usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
    end = {"status": "completed", "output": output, "usage": usage}
    yield {"type": "response.completed", "response": response | end}


def refusal(message: str) -> Json:
    """The one kind of error that no upstream retries."""
    return {"error": {"type": "invalid_request_error", "code": None, "message": message}}
