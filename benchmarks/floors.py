"""The least that each piece of work could cost. Only the standard library is used."""

import asyncio
import os
import queue
import sqlite3
import subprocess
import sys
import threading
import time

IMAGE = os.environ.get("TOOLBERTH_TEST_IMAGE", "")
PAGE = "".join(f"{line:063}\n" for line in range(64))
"""4 KB in 64 lines."""
SESSIONS, CALLS = 64, 20
NEEDLES = 10
ROW = '{"tool":"noop","environment":null,"input":{},"origin":"application"}'


def durable(path):
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
    db.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, data TEXT)")
    return db


async def two_commits(folder):
    db = durable(folder / "bare.db")

    async def once():
        db.execute("INSERT INTO events VALUES (NULL, ?)", (ROW,))
        db.execute("INSERT INTO events VALUES (NULL, ?)", (ROW,))

    yield once


async def group_commit(folder):
    db, jobs, loop = durable(folder / "group.db"), queue.SimpleQueue(), asyncio.get_running_loop()

    def write():
        while True:
            batch = [jobs.get()]
            while not jobs.empty():
                batch.append(jobs.get())
            db.execute("BEGIN")
            db.executemany("INSERT INTO events VALUES (NULL, ?)", [(ROW,)] * len(batch))
            db.execute("COMMIT")
            loop.call_soon_threadsafe(lambda batch: [job.set_result(None) for job in batch], batch)

    async def session():
        for _ in range(2 * CALLS):
            jobs.put(committed := loop.create_future())
            await committed

    threading.Thread(target=write, daemon=True).start()
    yield lambda: per_call(session() for _ in range(SESSIONS))


async def per_call(sessions):
    began = time.perf_counter()
    await asyncio.gather(*sessions)
    return (time.perf_counter() - began) / (SESSIONS * CALLS)


def program(*argv, check, cwd=None):
    async def once():
        assert check(subprocess.check_output(argv, cwd=cwd, stdin=subprocess.DEVNULL, text=True))

    return once


async def docker_run(folder):
    yield program(
        "docker", "run", "--rm", "--network=none", IMAGE, "echo", "hi", check="hi\n".__eq__
    )


def haystack(folder):
    """50,000 small source files in 500 folders, of which ten hold the word `needle`."""
    tree = folder / "haystack"
    if not tree.exists():
        for number in range(50_000):
            path = tree / f"package_{number // 100}" / f"module_{number % 100}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            body = f"def function_{number}(value):\n    return value + {number}\n" * 20
            path.write_text(body + "needle = 1\n" * (number % (50_000 // NEEDLES) == 0))
    return tree


async def ripgrep(folder):
    found = lambda output: output.count("needle") == NEEDLES  # noqa: E731
    yield program("rg", "--line-number", "needle", ".", cwd=haystack(folder), check=found)


async def imports(folder):
    yield program(
        sys.executable, "-c", "import pluggy; from pydantic import BaseModel", check="".__eq__
    )
