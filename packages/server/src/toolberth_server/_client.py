"""`toolberth-actions`: the action API from a shell. It prints one JSON envelope, always."""

import argparse
import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

import httpx2

READS = {"capabilities": "/adapters/capabilities", "tools": "/adapters/tools", "health": "/health"}
WRITES = {"act": "/adapters/actions", "translate": "/adapters/translate", "submit": "/tasks"}
COMMANDS = {
    "capabilities": "what the server supports",
    "tools": "the action kinds, with their schemas",
    "act": "run an action",
    "translate": "show the tasks of an action, and run nothing",
    "submit": "run a graph of tasks",
    "wait": "wait until tasks have finished",
    "cancel": "stop tasks",
    "health": "check that the server answers",
}
HINTS = {
    400: "`toolberth-actions tools` shows the kinds and their inputs.",
    401: "Set TOOLBERTH_TOKEN to the server's token.",
    404: "Check the task's id, and that TOOLBERTH_URL is the server that it was sent to.",
    409: "Use a new id, or send exactly the first body.",
}
FINISHED = ("success", "failed", "skipped")


class Failed(Exception):
    def __init__(self, message: str, exit_status: int = 1, **details: object) -> None:
        self.exit_status = exit_status
        self.error = {"message": message} | {k: v for k, v in details.items() if v is not None}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Failed(message, 2, hint=self.format_usage().strip())


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parser().parse_args(argv)
        data = _run(args)
    except Failed as failed:
        print(json.dumps({"ok": False, "error": failed.error}))
        return failed.exit_status
    except KeyboardInterrupt:
        print(json.dumps({"ok": False, "error": {"message": "Interrupted."}}))
        return 1
    print(json.dumps({"ok": True, "data": data}))
    return int(args.command == "wait" and any(t["status"] != "success" for t in data["tasks"]))


def _parser() -> Parser:
    parser = Parser(prog="toolberth-actions", epilog="The token comes from TOOLBERTH_TOKEN.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, help in COMMANDS.items():
        own = commands.add_parser(name, help=help)
        url = os.environ.get("TOOLBERTH_URL") or "http://127.0.0.1:8080"
        own.add_argument("--url", default=url, help="the server; by default TOOLBERTH_URL")
        if name in WRITES:
            own.add_argument("--file", default="-", help="the JSON; by default standard input")
        if name in ("wait", "cancel"):
            own.add_argument("ids", metavar="ID", nargs="+")
        if name == "wait":
            own.add_argument("--timeout", type=float, default=120, metavar="SECONDS")
    return parser


def _run(args: argparse.Namespace) -> Any:
    token = os.environ.get("TOOLBERTH_TOKEN", "").strip()
    headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
    try:
        with httpx2.Client(base_url=args.url, headers=headers, timeout=60) as client:
            if args.command in READS:
                return _data(client.get(READS[args.command]))
            if args.command in WRITES:
                return _data(client.post(WRITES[args.command], content=_read(args.file)))
            # A dot too, because ".." in a path would be resolved away.
            paths = [f"/tasks/{quote(id, safe='').replace('.', '%2E')}" for id in args.ids]
            if args.command == "cancel":
                return {"tasks": [_data(client.post(f"{path}/cancel")) for path in paths]}
            return _wait(client, paths, time.monotonic() + args.timeout)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        hint = "Start `toolberth serve`, or set TOOLBERTH_URL."
        raise Failed(f"No answer from {args.url}: {error}", hint=hint) from None


def _wait(client: httpx2.Client, paths: list[str], deadline: float) -> Any:
    tasks, pause = [], 0.02
    for path in paths:
        while (task := _data(client.get(path)))["status"] not in FINISHED:
            if time.monotonic() > deadline:
                message = f'Task "{task["id"]}" is still {task["status"]}.'
                raise Failed(message, body=json.dumps(task), hint="It goes on; wait again.")
            time.sleep(pause := min(pause * 1.5, 0.5))
        tasks.append(task)
    return {"tasks": tasks}


def _read(file: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise Failed(f"Cannot read {file}: {error.strerror}.", 2) from None


def _data(response: httpx2.Response) -> Any:
    status = response.status_code
    try:
        data = response.json()
        if response.is_success:
            return data
        message = str(data["error"])
    except (ValueError, LookupError, TypeError):
        message = f"HTTP {status}, and not an answer of the action API."
    raise Failed(message, status_code=status, body=response.text, hint=HINTS.get(status))
