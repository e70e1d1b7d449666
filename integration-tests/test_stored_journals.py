"""A journal of each released format opens whole, and its sessions go on."""

import gzip
import shutil
from pathlib import Path

import pytest
from toolberth import Reasoning, tool
from toolberth._sqlite.schema import FORMAT_VERSION
from toolberth_testing import ScriptedModel


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
async def runtime(request, make_runtime, tmp_path):
    stored = Path(__file__).with_name("journals") / f"format-{request.param}.db.gz"
    with gzip.open(stored) as source, (tmp_path / "j.db").open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return await make_runtime(
        journal=tmp_path / "j.db",
        tools=[tool(lambda text: text.upper(), name="note")],
        models={"m": ScriptedModel(lambda request: "Go on.")},
    )


async def test_every_session_is_listed_with_all_its_events(runtime):
    listed = {info.id: info for info in await runtime.list_sessions()}
    statuses = {"finished": "idle", "fork": "idle", "crashed": "running", "waiting": "waiting"}
    assert {id: info.status for id, info in listed.items()} == statuses
    assert (listed["finished"].metadata, listed["fork"].base[0]) == ({"tenant": "acme"}, "finished")
    for id, info in listed.items():
        events = [event async for event in (await runtime.open_session(id, readonly=True)).events()]
        assert [event.seq for event in events] == list(range(1, info.last_seq + 1))


@pytest.mark.parametrize(("id", "turns"), [("finished", 2), ("fork", 1)])
async def test_the_conversation_and_its_blobs_are_whole(runtime, id, turns):
    session = await runtime.open_session(id)
    prompt, answer, results, last = session.transcript[:4]
    assert await runtime.journal.blob(prompt.parts[1].blob) == b"%PDF"
    assert answer.parts[0] == Reasoning(text="Plan.", opaque={"signature": "s"})
    assert [part.status for part in results.parts] == ["ok", "ok", "ok", "error"]
    assert (results.parts[0].text, last.text) == ('{"noted":"naïve"}', "First.")
    assert await runtime.journal.blob(results.parts[1].media[0].blob) == b"\x89PNG"
    assert (await session.send("More.")).number == turns + 1


async def test_keys_still_give_what_was_recorded(runtime):
    session = await runtime.open_session("finished")
    assert (await session.send("One.", key="one")).text == "First."
    dumped = await session.call("dump", key="dump")
    assert len(dumped.data["rows"]) == 700
    assert await session.output(dumped.call_seq) == "line\n" * 7000


async def test_unfinished_work_and_the_inbox_go_on(runtime):
    crashed, waiting = await runtime.open_session("crashed"), await runtime.open_session("waiting")
    assert (await crashed.resume()).number == 2
    assert crashed.transcript[2].parts[0].status == "unknown"
    assert (await waiting.resume()).status == "ok"
    assert waiting.transcript[2].parts[0].text == "LATER"
