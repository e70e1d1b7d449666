"""A page's accessibility tree as bounded text, without its passwords."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

_MAX_CHARACTERS = 24_000
_LINE_CHARACTERS = 2000
_MAX_INDENT = 20
_NEIGHBOURS = 2
_NOT_ATTRIBUTES = {"role", "name", "text", "children", "cursor", "baseURI"}


def hider(passwords: Collection[str]) -> Callable[[str], str]:
    """Hide passwords anywhere, since a field's value also shows in the names of other elements."""
    spellings = {s for password in passwords for s in (password, " ".join(password.split())) if s}
    if not spellings:
        return str
    pattern = re.compile(
        "|".join(
            # A very short one would be found inside every other word.
            re.escape(each) if len(each) >= 6 else rf"(?<!\w){re.escape(each)}(?!\w)"
            for each in sorted(spellings, key=len, reverse=True)
        )
    )
    return lambda text: pattern.sub("[hidden]", text)


def outline(tree: Sequence[Any], hide: Callable[[str], str]) -> Iterator[str]:
    """One line for each node. Long text takes several, so that all of it can be paged through."""
    pending = [(node, 0) for node in reversed(tree)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, str):
            line = f"text: {hide(node)}"
        else:
            line = _describe(node, hide)
            pending += [(child, depth + 1) for child in reversed(node.get("children", []))]
        indent = "  " * min(depth, _MAX_INDENT)
        for start in range(0, len(line), _LINE_CHARACTERS):
            yield f"{indent}{' ' if start else '-'} {line[start : start + _LINE_CHARACTERS]}"


def _describe(node: dict[str, Any], hide: Callable[[str], str]) -> str:
    words = [node["role"]]
    if node.get("name"):
        words.append(json.dumps(hide(node["name"]), ensure_ascii=False))
    for key, value in node.items():
        if key not in _NOT_ATTRIBUTES:
            shown = hide(value)[:300] if isinstance(value, str) and key != "ref" else value
            words.append(f"[{key}]" if value is True else f"[{key}={shown}]")
    return " ".join(words) + (f": {hide(node['text'])}" if node.get("text") else "")


def window(lines: Sequence[str], search: str, offset: int, limit: int) -> str:
    """The part of an outline that was asked for, and how to get the rest."""
    numbers: Sequence[int] = range(offset, len(lines) + 1)
    if search:
        wanted = search.casefold()
        hits = [n for n in numbers if wanted in lines[n - 1].casefold()]
        near = {n + step for n in hits for step in range(-_NEIGHBOURS, _NEIGHBOURS + 1)}
        numbers = sorted(n for n in near if n in numbers)
    if not numbers:
        return f"Nothing {'matches' if search else 'is'} there. The outline has {len(lines)} lines."
    shown: list[str] = []
    size = 0
    for number in numbers:
        line = f"{number}: {lines[number - 1]}" if search else lines[number - 1]
        size += len(line) + 1
        if len(shown) == limit or size > _MAX_CHARACTERS:
            shown.append(f"[Cut at line {number} of {len(lines)}. Go on with offset={number}.]")
            break
        shown.append(line)
    return "\n".join(shown)
