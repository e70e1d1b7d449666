"""Cutting a file, in any language, into pieces that a small model can read whole."""

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_CHARACTERS = 1200
MIN_CHARACTERS = 200
DEFINITION = re.compile(
    r"\s{0,8}(@\w|#{1,4} [A-Z]|((export|pub|public|private|protected|static|async|default)\s+)*"
    r"(def|class|fn|func|function|impl|interface|struct|enum|trait|module|type)\s)"
)


class Chunk(NamedTuple):
    first: int
    last: int
    heading: str
    """The definition that the piece is the rest of."""
    text: str


def split(text: str) -> Iterator[Chunk]:
    """Cut before a definition where there is one, and otherwise by size."""
    lines = [line.rstrip()[:300] for line in text.split("\n")]
    start = size = 0
    heading = latest = ""
    for number, line in enumerate([*lines, None]):
        defines = line is not None and bool(DEFINITION.match(line))
        decorated = lines[number - 1].lstrip().startswith("@")
        if (
            line is None
            or size > MAX_CHARACTERS
            or (defines and size > MIN_CHARACTERS and not decorated)
        ):
            filled = [index for index in range(start, number) if lines[index]]
            if filled:
                body = "\n".join(lines[filled[0] : filled[-1] + 1])
                yield Chunk(filled[0] + 1, filled[-1] + 1, heading, body)
            start, size, heading = number, 0, "" if defines else latest
        if line and defines:
            latest = line.strip()
        size += len((line or "").strip())


def words(text: str) -> str:
    """`getHTTPHeader` and `get_http_header` both read `get http header`."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", text)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))
