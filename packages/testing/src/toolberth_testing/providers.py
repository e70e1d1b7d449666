"""A scripted provider on loopback, for tests that run a real SDK.

    with ProviderServer([("bash", {"command": "ls"}), "Done."]) as server:
        settings = server.settings("openai-chat")    # or "openai", "anthropic"

It streams the Chat, Responses and Anthropic wires, and runs in threads of its own, so it serves
subprocesses and synchronous tests too.
"""

import json
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, NamedTuple, Self

__all__ = ["ProviderServer", "Received", "Refusal", "Reply"]

Json = dict[str, Any]
Call = tuple[str, Mapping[str, Any] | str]
"""A tool's name and its arguments. A string is sent as it is, so it can be broken JSON."""


@dataclass(frozen=True)
class Reply:
    """An answer in full. After half of its text, a stream can `stall` (only pings) or `drop`."""

    text: str = ""
    calls: Sequence[Call] = ()
    reasoning: str = ""
    signature: str = "signed"
    cut_off: bool = False
    stall: bool = False
    drop: bool = False
    input_tokens: int = 100
    cached_tokens: int = 0
    output_tokens: int = 10


@dataclass(frozen=True)
class Refusal:
    """An HTTP error."""

    status: int
    message: str = "Refused."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


class Received(NamedTuple):
    path: str
    headers: dict[str, str]
    body: Json


class ProviderServer:
    """A string is an answer, a pair is a tool call, and a list of pairs is parallel calls."""

    def __init__(self, script: Iterable[str | Call | list[Call] | Reply | Refusal]) -> None:
        self.requests: list[Received] = []
        self._script = deque(script)
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def settings(self, provider: Literal["openai", "openai-chat", "anthropic"]) -> Json:
        """A `[models.*]` table that reaches this server."""
        base_url = self.url if provider == "anthropic" else f"{self.url}/v1"
        return {"provider": provider, "name": "scripted", "base_url": base_url}

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _next(self) -> Reply | Refusal:
        step = self._script.popleft() if self._script else Refusal(400, "The script has run out.")
        if isinstance(step, str):
            return Reply(step)
        if isinstance(step, tuple):
            return Reply(calls=[step])
        return Reply(calls=step) if isinstance(step, list) else step


class _Server(ThreadingHTTPServer):
    provider: ProviderServer
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        provider.requests.append(Received(self.path, headers, body))
        step = provider._next()
        with suppress(ConnectionError):
            if isinstance(step, Refusal):
                self._refuse(step)
            else:
                self._stream(step, f"r{len(provider.requests)}", body["model"])

    def _refuse(self, refusal: Refusal) -> None:
        kind = "invalid_request_error" if refusal.status < 500 else "api_error"
        error = {"type": kind, "message": refusal.message, "code": refusal.code}
        self._begin(refusal.status, {"Content-Type": "application/json", **refusal.headers})
        self.wfile.write(json.dumps({"type": "error", "error": error}).encode())

    def _stream(self, reply: Reply, id: str, model: str) -> None:
        wires = {"completions": _chat, "responses": _responses, "messages": _anthropic}
        wire = wires[self.path.partition("?")[0].rpartition("/")[2]]
        self._begin(200, {"Content-Type": "text/event-stream"})
        for event in wire(reply, id, model):
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())
            if (reply.stall or reply.drop) and json.dumps(_halves(reply.text)[0]) in data:
                while reply.stall and not self.server.provider._closing.wait(0.05):
                    self.wfile.write(b": ping\n\n")
                return
        if wire is _chat:
            self.wfile.write(b"data: [DONE]\n\n")

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def _halves(text: str) -> list[str]:
    middle = len(text) // 2
    return [half for half in (text[:middle], text[middle:]) if half]


def _calls(reply: Reply, id: str) -> Iterator[tuple[str, str, str]]:
    for n, (name, arguments) in enumerate(reply.calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield f"call_{id}_{n}", name, text


def _chat(reply: Reply, id: str, model: str) -> Iterator[Json]:
    base = {"id": id, "object": "chat.completion.chunk", "created": 1, "model": model}

    def chunk(finish: str | None = None, **delta: object) -> Json:
        return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant")
    yield from (chunk(reasoning_content=half) for half in _halves(reply.reasoning))
    yield from (chunk(content=half) for half in _halves(reply.text))
    for index, (call_id, name, arguments) in enumerate(_calls(reply, id)):
        start = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        yield chunk(tool_calls=[{"index": index, **start}])
        for half in _halves(arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield chunk("length" if reply.cut_off else "tool_calls" if reply.calls else "stop")
    usage = {
        "prompt_tokens": reply.input_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    yield {**base, "choices": [], "usage": usage}


def _responses(reply: Reply, id: str, model: str) -> Iterator[Json]:
    response = {"id": f"resp_{id}", "object": "response", "created_at": 1, "model": model}
    output: list[Json] = []

    def item(start: Json, done: Json, stream: str, text: str, **place: int) -> Iterator[Json]:
        at = {"output_index": len(output)}
        yield {"type": "response.output_item.added", **at, "item": start}
        for half in _halves(text):
            kind = f"response.{stream}.delta"
            yield {"type": kind, **at, **place, "item_id": start["id"], "delta": half}
        output.append(start | done)
        yield {"type": "response.output_item.done", **at, "item": output[-1]}

    yield {"type": "response.created", "response": {**response, "output": []}}
    if reply.reasoning:
        start: Json = {"type": "reasoning", "id": f"rs_{id}", "summary": []}
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        done: Json = {"summary": summary, "encrypted_content": reply.signature}
        yield from item(start, done, "reasoning_summary_text", reply.reasoning, summary_index=0)
    if reply.text:
        start = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": []}
        done = {"content": [{"type": "output_text", "text": reply.text, "annotations": []}]}
        yield from item(start, done, "output_text", reply.text, content_index=0)
    for call_id, name, arguments in _calls(reply, id):
        start = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        start["arguments"] = ""
        yield from item(start, {"arguments": arguments}, "function_call_arguments", arguments)
    status = "incomplete" if reply.cut_off else "completed"
    end = {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
        "output": output,
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }
    yield {"type": f"response.{status}", "response": response | end}


def _anthropic(reply: Reply, id: str, model: str) -> Iterator[Json]:
    blocks: list[tuple[Json, list[Json]]] = []
    if reply.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(reply.reasoning)]
        deltas.append({"type": "signature_delta", "signature": reply.signature})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if reply.text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(reply.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call_id, name, arguments in _calls(reply, id):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))

    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": 0,
    }
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    for index, (start, pieces) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": p} for p in pieces)
        yield {"type": "content_block_stop", "index": index}
    stop = "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"
    end = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": reply.output_tokens}}
    yield {"type": "message_delta", **end}
    yield {"type": "message_stop"}
