"""The index: chunks with their vectors, and a full-text table over the same rows."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ._chunks import Chunk, words
from ._embedding import Vector

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, checksum TEXT);
CREATE TABLE IF NOT EXISTS chunks (
    id INTEGER PRIMARY KEY, path TEXT, first INT, last INT, vector BLOB, heading TEXT, text TEXT
);
CREATE INDEX IF NOT EXISTS chunks_by_path ON chunks (path);
CREATE VIRTUAL TABLE IF NOT EXISTS keywords USING fts5(words, tokenize = 'porter unicode61');
"""
CANDIDATES = 50
FUSION_OFFSET = 60
"""The usual constant of reciprocal rank fusion."""


class Hit(NamedTuple):
    path: str
    first: int
    last: int
    text: str


class Index:
    """Each method is one transaction, so processes can share an index, and a stop loses little."""

    def __init__(self, file: Path) -> None:
        self._file = file

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._file, timeout=60)) as db:
            db.executescript(SCHEMA)
            with db:
                yield db

    def checksums(self) -> dict[str, str]:
        with self._open() as db:
            return dict(db.execute("SELECT path, checksum FROM files"))

    def vectors(self, path: str) -> dict[tuple[str, str], bytes]:
        """By heading and text, so that the unchanged parts of a changed file are not redone."""
        with self._open() as db:
            rows = db.execute("SELECT heading, text, vector FROM chunks WHERE path = ?", (path,))
            return {(heading, text): vector for heading, text, vector in rows}

    def forget(self, paths: Iterable[str]) -> None:
        with self._open() as db:
            for path in paths:
                _forget(db, path)

    def store(self, path: str, checksum: str, chunks: Sequence[tuple[Chunk, bytes]]) -> None:
        with self._open() as db:
            _forget(db, path)
            db.execute("INSERT INTO files VALUES (?, ?)", (path, checksum))
            for chunk, vector in chunks:
                row = (path, chunk.first, chunk.last, vector, chunk.heading, chunk.text)
                id = db.execute("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
                text = words(f"{path} {chunk.heading} {chunk.text}")
                db.execute("INSERT INTO keywords (rowid, words) VALUES (?, ?)", (id, text))

    def search(
        self, query: str, vector: Vector | None, paths: Collection[str], limit: int
    ) -> list[Hit]:
        scores: Counter[int] = Counter()
        with self._open() as db:
            db.execute("BEGIN")
            for ranking in (_by_keywords(db, query), _by_meaning(db, vector)):
                wanted = (id for id, path in ranking if path in paths)
                for rank, id in enumerate(islice(wanted, CANDIDATES)):
                    scores[id] += 10**9 // (FUSION_OFFSET + rank)
            select = "SELECT path, first, last, text FROM chunks WHERE id = ?"
            return [
                Hit(*db.execute(select, (id,)).fetchone()) for id, _ in scores.most_common(limit)
            ]


def _forget(db: sqlite3.Connection, path: str) -> None:
    db.execute(
        "DELETE FROM keywords WHERE rowid IN (SELECT id FROM chunks WHERE path = ?)", (path,)
    )
    db.execute("DELETE FROM chunks WHERE path = ?", (path,))
    db.execute("DELETE FROM files WHERE path = ?", (path,))


def _by_keywords(db: sqlite3.Connection, query: str) -> Iterable[tuple[int, str]]:
    # Quoted, so that no word of the query is read as an operator.
    any_word = " OR ".join(f'"{word}"' for word in dict.fromkeys(words(query).split()))
    select = "SELECT id, path FROM keywords JOIN chunks ON id = keywords.rowid"
    return (
        db.execute(f"{select} WHERE keywords MATCH ? ORDER BY rank", (any_word,))
        if any_word
        else ()
    )


def _by_meaning(db: sqlite3.Connection, vector: Vector | None) -> Iterable[tuple[int, str]]:
    if vector is None:
        return ()
    scored = [
        (-float(np.frombuffer(stored, np.float32) @ vector), id, path)
        for id, path, stored in db.execute("SELECT id, path, vector FROM chunks")
    ]
    return [(id, path) for _, id, path in sorted(scored)]
