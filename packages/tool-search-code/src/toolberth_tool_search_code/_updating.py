"""Bringing the index up to date with the workspace."""

import asyncio
import time

from toolberth import Context, ToolError
from toolberth_workspace import Workspace

from ._chunks import split, words
from ._embedding import Embedder
from ._index import Index

MAX_FILES = 100_000
# Checksums are taken where the files are, so only what has changed has to travel.
# They are for files under 512 KiB. Busybox may lack cksum, and macOS md5sum.
CHECKSUMS = """sum=cksum; command -v $sum >/dev/null || sum=md5sum
exec find "$@" -prune -type f -size -1024 -exec $sum {} +"""


async def update(
    index: Index, workspace: Workspace, embedder: Embedder | None, ctx: Context
) -> tuple[set[str], dict[str, int]]:
    """The files that this session may search, and counts of what was done."""
    listed = await workspace.glob("**/*", limit=MAX_FILES)
    if listed.more:
        raise ToolError("too_large", f"Over {MAX_FILES:,} files. Leave some out with .gitignore.")
    names = "\0".join(f"./{each.path}" for each in listed.entries if "\n" not in each.path)
    present = {}
    if names:
        command = ["xargs", "-0", "-n", "500", "sh", "-c", CHECKSUMS, "sh"]
        summed = await workspace.exec(command, stdin=names.encode())
        for line in summed.stdout.decode(errors="replace").split("\n")[:-1]:
            checksum, _, path = line.partition(" ./")
            present[path] = checksum
    known = await asyncio.to_thread(index.checksums)
    await asyncio.to_thread(index.forget, known.keys() - present.keys())

    changed = [path for path, checksum in present.items() if known.get(path) != checksum]
    embedded, told = 0, 0.0
    for number, path in enumerate(changed, 1):
        if time.monotonic() - told > 1:
            told = time.monotonic()
            ctx.progress(f"Indexing {number:,} of {len(changed):,}: {path}\n")
        try:
            content = await workspace.read_bytes(path)
        except ToolError as error:
            if error.code.startswith("environment"):
                raise
            del present[path]  # It went, or was closed to us, since it was listed.
            continue
        text = "" if b"\0" in content else ctx.secrets.mask(content.decode("utf-8-sig", "replace"))
        embedded += await asyncio.to_thread(_store, index, embedder, path, present[path], text)
    counts = {"indexed": len(changed), "embedded": embedded}
    return set(present), counts | {"skipped": len(listed.entries) - len(present)}


def _store(index: Index, embedder: Embedder | None, path: str, checksum: str, text: str) -> int:
    chunks, vectors = list(split(text)), index.vectors(path)
    new = [key for chunk in chunks if (key := (chunk.heading, chunk.text)) not in vectors]
    if embedder:
        made = embedder.embed([words(f"{path} {heading} {body}") for heading, body in new])
        vectors.update(zip(new, (vector.tobytes() for vector in made), strict=True))
    index.store(path, checksum, [(c, vectors.get((c.heading, c.text), b"")) for c in chunks])
    return len(new) if embedder else 0
