"""Data goes to standard output, and all else to standard error."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from toolberth_terminal import printable


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def show(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def say(text: str, end: str = "\n", colour: int | None = None) -> None:
    text = printable(text)
    if colour is not None and sys.stderr.isatty() and "NO_COLOR" not in os.environ:
        text = f"\x1b[{colour}m{text}\x1b[0m"
    print(text, end=end, file=sys.stderr, flush=True)


def at_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()
