import asyncio
import sqlite3
import sys
from contextlib import closing

import pytest
from toolberth import JournalError, Runtime, SessionBusy, SQLiteJournal, tool
from toolberth_testing.journal import JournalSuite

noop = tool(lambda text="": text, name="noop")


class TestSQLite(JournalSuite):
    @pytest.fixture
    def make_journal(self, tmp_path):
        return lambda: SQLiteJournal(tmp_path / "odd ?#% name.db")


@pytest.fixture
async def path(tmp_path):
    async with Runtime(journal=tmp_path / "j.db", tools=[noop]) as runtime:
        session = await runtime.create_session(tools=["noop"], id="s")
        for _ in range(20):
            await session.call("noop", {"text": "x" * 1000})
    return tmp_path / "j.db"


def sql(statement):
    def harm(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute(statement)

    return harm


def overwrite(start, end):
    return lambda p: p.write_bytes(
        p.read_bytes()[:start] + b"\xa5" * (end - start) + p.read_bytes()[end:]
    )


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (sql("PRAGMA user_version = 99"), "newer Toolberth"),
        (sql("PRAGMA application_id = 5"), "not a Toolberth journal"),
        (sql("DELETE FROM events WHERE id & 255 = 7"), "event 7 is missing"),
        (sql("UPDATE events SET data = '{' WHERE id & 255 = 7"), "damaged"),
        (sql("UPDATE events SET data = '{}' WHERE id & 255 = 7"), "damaged at event 7"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (overwrite(0, 100), "damaged"),
        (overwrite(4096 * 15, 4096 * 16), "damaged"),
    ],
)
async def test_a_damaged_or_newer_journal_is_refused_untouched(path, harm, words):
    harm(path)
    before = path.read_bytes()
    with pytest.raises(JournalError, match=words):
        async with Runtime(journal=path) as runtime:
            await runtime.open_session("s")
    assert path.read_bytes() == before


async def test_the_journal_is_private_and_fully_durable(path):
    assert path.stat().st_mode & 0o777 == 0o600
    async with Runtime(journal=path) as runtime:
        query = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
        assert await runtime.journal._scribe.do(lambda db: db.execute(query).fetchone()) == (
            "wal",
            2,
        )


def python(source, *arguments):
    program = f"""
import asyncio, sys
from toolberth import *
async def main():
    async with Runtime(journal=sys.argv[1], tools=[tool(lambda: 1, name="noop")]) as runtime:
        {source}
asyncio.run(main())
"""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    return asyncio.create_subprocess_exec(
        sys.executable, "-c", program, *map(str, arguments), **pipes
    )


async def test_many_processes_create_and_share_one_journal(tmp_path):
    work = "s = await runtime.create_session(['noop']); [await s.call('noop') for _ in range(50)]"
    processes = [await python(work, tmp_path / "new.db") for _ in range(6)]
    assert [await process.wait() for process in processes] == [0] * 6
    async with Runtime(journal=tmp_path / "new.db") as runtime:
        assert [info.last_seq for info in await runtime.list_sessions()] == [101] * 6


async def test_a_live_process_keeps_its_session_and_a_killed_one_frees_it(path):
    holder = await python("await runtime.open_session('s'); print(flush=True); input()", path)
    await holder.stdout.readline()
    async with Runtime(journal=path) as runtime:
        with pytest.raises(SessionBusy):
            await runtime.open_session("s")
        holder.kill()
        await runtime.open_session("s", wait=True)
    await holder.wait()


async def test_a_commit_that_must_wait_for_another_writer_leaves_the_loop_free(path):
    async with Runtime(journal=path, tools=[noop]) as runtime:
        session = await runtime.open_session("s")
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            calling = asyncio.create_task(session.call("noop"))
            assert not (await asyncio.wait([calling], timeout=0.05))[0]
        assert (await calling).status == "ok"


async def test_the_write_ahead_log_stays_bounded(path):
    async with Runtime(journal=path, tools=[noop]) as runtime:
        session = await runtime.open_session("s")
        for _ in range(400):
            await session.call("noop", {"text": "x" * 25_000})
        assert path.with_name("j.db-wal").stat().st_size < 12 * 2**20 < path.stat().st_size
