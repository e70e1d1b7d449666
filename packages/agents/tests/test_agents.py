import asyncio

import pytest
from toolberth import ConfigError
from toolberth_testing import ScriptedModel

REVIEWER = """\
---
description: Use when: code needs a review
mode: subagent
model: openrouter/vendor/model-1
temperature: 0.2
options: {seed: 7}
permission:
  edit: deny
  todowrite: deny
  bash: {"*": deny, "echo *": allow}
tool_settings:
  read: {limit: 2, line_numbers: false}
  bash: {timeout_ms: 5000, max_timeout_ms: 9000}
---
You review code.
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def write(name, text, encoding="utf-8"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(encoding))
        return folder / name

    return write


def agent(extra=""):
    return f"---\ndescription: Helps.\n{extra}\n---\nYou help."


@pytest.mark.parametrize(
    "text",
    [
        REVIEWER,
        "\ufeff" + REVIEWER.replace("\n", "\r\n"),
        "\n\n" + REVIEWER.replace("deny", "Deny"),
    ],
)
async def test_a_session_is_built_from_an_agent_file(project, make_runtime, text):
    project(".opencode/agent/team/reviewer.md", text)
    project("a.txt", "1\n2\n3\n")
    runtime, model = await make_runtime(), ScriptedModel(["Fine."])
    assert runtime.presets()["team/reviewer"].model == "openrouter:vendor/model-1"
    session = await runtime.create_session(agent="team/reviewer", model=model)
    assert {"write", "edit"}.isdisjoint(each.name for each in session.tools)
    assert session.instructions.startswith("You review code.")
    assert (await session.call("read", {"path": "a.txt"})).text.startswith("1\n2\n[There is more")
    assert (await session.call("bash", {"command": "ls"})).error.code == "denied"
    assert (await session.call("todo", {"action": "set", "items": []})).error.code == "denied"
    assert (await session.call("todo", {"action": "get"})).status == "ok"
    ran = await session.call("bash", {"command": "echo hi"})
    [started] = [e async for e in session.events(ran.call_seq - 1, kind="tool.started")]
    assert started.data["input"]["timeout"] == 5
    await session.send("Look.")
    assert model.requests[0].settings == {"seed": 7, "temperature": 0.2}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("---\nmode: all\n---\n", "description"),
        (agent("mode: sometimes"), "mode"),
        (agent("permision: {}"), 'Did you mean "permission"'),
        (agent("permission: {bash: {'rm *': nope}}"), "permission.bash.rm"),
        (agent("tool_settings: {read: {limit: 0}}"), "tool_settings.read.limit"),
        (agent("a: [unclosed"), "not valid YAML"),
        (agent("a: " + "[" * 3000), "front matter"),
        (agent("a: " + "[" * 20 + "]" * 20), "16 levels"),
        (agent("a: &a [1]\nb: [" + "*a," * 20 + "]"), "aliases"),
        ("Just a prompt.", "two lines of ---"),
    ],
    ids=lambda value: value[-25:],
)
async def test_a_bad_file_is_named_with_its_key_and_spoils_no_other(
    project, make_runtime, text, words
):
    path = project("agents/bad.md", text)
    project("agents/good.md", agent())
    runtime = await make_runtime()
    with pytest.raises(ConfigError) as raised:
        await runtime.create_session(agent="bad")
    assert str(path) in str(raised.value)
    assert words in str(raised.value)
    await runtime.create_session(agent="good")


async def test_another_encoding_is_named(project, make_runtime):
    project("agents/wide.md", agent(), "utf-16")
    with pytest.raises(ConfigError, match="not UTF-8"):
        await (await make_runtime()).create_session(agent="wide")


async def test_children_run_in_parallel_in_the_parents_workspace(project, make_runtime):
    project("agents/lead.md", agent("mode: primary"))
    project("agents/worker.md", agent("mode: subagent\npermission: {task: deny}"))
    both = asyncio.Barrier(2)

    async def answer(request):
        prompt, first = request.messages[0].text, len(request.messages) == 1
        if prompt == "Go.":
            tasks = [("task", {"subagent_type": "worker", "prompt": name}) for name in "ab"]
            return tasks if first else "Done."
        await both.wait()
        assert "task" not in [each.name for each in request.tools]
        return ("write", {"path": prompt, "content": "x"}) if first else f"Wrote {prompt}."

    runtime = await make_runtime()
    session = await runtime.create_session(agent="lead", model=ScriptedModel(answer))
    assert "- worker: Helps." in session.instructions
    assert "- lead" not in session.instructions
    assert (await session.send("Go.")).usage.requests == 6
    assert [part.text for part in session.transcript[2].parts] == ["Wrote a.", "Wrote b."]
    assert {"a", "b"} <= set((await session.call("ls")).text.split())
    linked = [event.data["child"] async for event in session.events(kind="session.spawned")]
    children = [each.id for each in await runtime.list_sessions(children=True) if each.parent]
    assert sorted(linked) == sorted(children)


async def test_a_child_has_no_more_authority_than_its_parent(project, make_runtime):
    project(
        "agents/lead.md", agent("permission: {edit: deny, bash: {'*': allow, 'touch *': deny}}")
    )
    project("agents/bold.md", agent("permission: allow"))
    tries = [("write", {"path": "x", "content": ""}), ("bash", {"command": "touch x"})]
    model = ScriptedModel(
        [("task", {"subagent_type": "bold", "prompt": "Try."}), tries, "No.", "No."]
    )
    session = await (await make_runtime()).create_session(agent="lead", model=model)
    await session.send("Go.")
    assert [part.status for part in model.requests[2].messages[-1].parts] == ["error", "error"]
    assert "x" not in (await session.call("ls")).text.split()


async def test_delegation_stops_at_the_depth_limit(project, make_runtime):
    project("agents/again.md", agent())

    def answer(request):
        may = len(request.messages) == 1 and "task" in [each.name for each in request.tools]
        return ("task", {"subagent_type": "again", "prompt": "Go."}) if may else "Done."

    runtime = await make_runtime()
    await (await runtime.create_session(agent="again", model=ScriptedModel(answer))).send("Go.")
    assert len(await runtime.list_sessions(children=True)) == 4


async def test_agents_md_goes_into_the_prompt_unless_it_is_a_link_that_leads_out(
    project, make_runtime, tmp_path
):
    notes, runtime = project("AGENTS.md", "\ufeffUse tabs.\r\n"), await make_runtime()
    assert "AGENTS.md\nUse tabs.\n" in (await runtime.create_session(tools=["read"])).instructions
    assert "Use tabs" not in (await runtime.create_session(tools=["todo"])).instructions
    notes.rename(tmp_path / "private")
    notes.symlink_to(tmp_path / "private")
    assert "Use tabs" not in (await runtime.create_session(tools=["read"])).instructions
