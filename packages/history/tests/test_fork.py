import os
import runpy
import shutil
from pathlib import Path

import pytest
from toolberth import ConfigError, SessionExists
from toolberth_env_bubblewrap import Bubblewrap
from toolberth_env_docker import Docker
from toolberth_testing import ScriptedModel, until
from toolberth_workspace._folders import collect


async def test_a_fork_goes_its_own_way_and_outlives_its_parent(begin, root, see):
    runtime, session = await begin("$echo 1 >a", "$echo 2 >a")
    fork = await session.fork(1, id="f")
    [info] = await runtime.journal.sessions("f")
    assert info.last_seq == info.base[1] + 1  # Nothing was copied.
    await fork.close()
    await session.delete()
    fork = await runtime.open_session("f")
    assert (await fork.send("$cat a >b; echo 3 >a")).number == 2
    assert see.prompts(fork) == ["$echo 1 >a", "$cat a >b; echo 3 >a"]
    assert (await see.sh(fork, "cat a b"), see.files(root)) == (["3", "1"], {"a": "2"})
    assert str(root) not in fork.instructions

    [folder] = await see.sh(fork, "pwd")
    await fork.environments.reset("here")
    assert await see.sh(fork, "ls; touch new") == []
    [second] = await see.sh(fork, "pwd")
    await fork.delete()
    assert (Path(folder).exists(), Path(second).exists()) == (False, False)
    assert see.files(root) == {"a": "2"}


@pytest.mark.parametrize("later", [[], ["$echo 2 >a"]])
async def test_a_turn_that_touched_no_file_forks_with_the_files(begin, root, see, later):
    (root / "a").write_text("1")
    _, session = await begin("hello", *later)
    fork = await session.fork(1)
    await session.delete()
    assert await see.sh(await fork.fork(), "cat a") == ["1"]


async def test_another_model_and_loop_take_the_conversation_on(begin):
    _, session = await begin("$echo 1")
    other = ScriptedModel(["Mine."], name="other")
    fork = await session.fork(model=other, loop="native")
    assert ((await fork.send("next")).text, fork.model, session.model) == ("Mine.", "other", "m")
    assert other.requests[0].messages[:-1] == session.transcript


@pytest.mark.slow
async def test_a_conversation_begun_in_codex_goes_on_in_pi_and_natively(begin, see):
    runtime, session = await begin("$echo codex >log", session={"loop": "codex"})
    for loop in ("pi", "native"):
        session = await session.fork(loop=loop)
        assert (await session.send(f"$echo {loop} >>log")).text == "Done."
        first_call = runtime.model("m").requests[-1].messages[1].tool_calls[0]
        assert first_call.input["command"] == "echo codex >log"
    assert await see.sh(session, "cat log") == ["codex", "pi", "native"]


async def test_a_running_session_is_forked_by_a_reader_without_its_work(begin, root, see):
    runtime, session = await begin("$echo 1 >a")
    await session.submit("$echo 2 >a; touch b; sleep 99")
    await session.submit("queued")
    await until((root / "b").exists)
    fork = await (await runtime.open_session("s", readonly=True)).fork()
    assert (fork.status, await fork.resume(), await see.sh(fork, "cat *")) == ("idle", None, ["1"])


async def test_a_closed_or_ended_session_forks(begin, see):
    runtime, session = await begin("$echo 1 >a")
    await see.sh(session, "ls")
    await session.close()
    assert await see.sh(await session.fork(), "cat a") == ["1"]
    await session.end()
    fork = await (await runtime.open_session("s", readonly=True)).fork()
    assert (fork.status, await see.sh(fork, "cat a")) == ("idle", ["1"])


async def test_mistakes_create_nothing(begin):
    runtime, session = await begin("hello")
    for wrong in ({"turn": 2}, {"turn": -1}, {"id": "../x"}, {"model": "nobody"}, {"loop": "no"}):
        with pytest.raises(ConfigError):
            await session.fork(**wrong)
    with pytest.raises(SessionExists):
        await session.fork(id="s")
    assert len(await runtime.list_sessions()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("kind", ["docker", "bubblewrap"])
async def test_a_shared_folder_is_not_shared_with_a_fork(make_runtime, root, see, kind, read_only):
    (root / "a").write_text("1")
    image = os.environ["TOOLBERTH_TEST_IMAGE"]
    docker = Docker(image=image, mount=root, read_only=read_only)
    box = docker if kind == "docker" else Bubblewrap(root=root, read_only=read_only)
    model = ScriptedModel(
        [("read", {"path": "a"}), "", ("write", {"path": "a", "content": "3"}), ""]
    )
    runtime = await make_runtime(environments={"box": box})
    session = await runtime.create_session(["read@box", "write@box"], model=model)
    await session.send("read")
    fork = await session.fork()
    assert await see.sh(fork, "cat a") == ["1"]
    (root / "a").write_text("2")
    await fork.send("write")
    assert (await see.sh(fork, "cat a"), see.files(root)) == (
        ["1" if read_only else "3"],
        {"a": "2"},
    )


async def test_gc_removes_the_folder_of_a_fork_that_is_gone(begin, see):
    runtime, session = await begin("$touch a")
    [folder] = await see.sh(await session.fork(), "pwd")
    orphan = shutil.copytree(folder, f"{folder}x")
    assert await collect(runtime, dry_run=False) == [f"folder {orphan}"]
    assert (Path(folder).exists(), Path(orphan).exists()) == (True, False)


def test_the_example_keeps_the_model_whose_tests_pass(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["three_models.py"])
    runpy.run_path(Path(__file__).parents[3] / "examples/three_models.py", run_name="__main__")
    out = capsys.readouterr().out
    assert out.count("tests fail") == 2
    assert "Kept careful" in out
    assert "(100 - discount_percent)" in out
