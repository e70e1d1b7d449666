"""The tools beyond the usual eight, in each kind of workspace."""

import asyncio
import os

import pytest
import pytest_asyncio
from toolberth import Placement, Runtime
from toolberth_env_bubblewrap import Bubblewrap
from toolberth_env_docker import Docker
from toolberth_env_host import Host
from toolberth_testing.workspace import Rig

pytestmark = pytest.mark.asyncio(loop_scope="module")

TOOLS = ["bash", "append", "move", "delete", "mkdir", "run_code", "plan"]
TOOLS += ["git_status", "git_diff", "git_log"]
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("bubblewrap", "docker", "busybox")]


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["host", *SLOW])
async def shared(request, tmp_path_factory):
    kind, policy = request.param, {"paths": {"conf/key": "deny"}}
    if kind in ("host", "bubblewrap"):
        box = (Host if kind == "host" else Bubblewrap)(
            root=tmp_path_factory.mktemp("work"), **policy
        )
    else:
        box = Docker(
            image=os.environ["TOOLBERTH_TEST_IMAGE" + "_BUSYBOX" * (kind == "busybox")], **policy
        )
    search = Placement("search_code@box", settings={"ranking": "keywords"})
    async with Runtime(journal=tmp_path_factory.mktemp("journal") / "j.db") as runtime:
        tools = [*(f"{name}@box" for name in TOOLS), search]
        rig = Rig(await runtime.create_session(tools, environments={"box": box}))
        rig.kind = kind
        yield rig
        await rig.session.delete()


@pytest_asyncio.fixture(loop_scope="module")
async def box(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    await shared.sh("rm -rf ./* .git*")
    return shared


async def test_files_are_appended_moved_and_deleted(box):
    name = "-a $(b) 'c'"
    for part in ("one ", "two"):
        await box.ok("append", path=name, content=part)
    await box.ok("mkdir", path="d/e")
    await box.ok("append", path="other", content="x")
    assert await box.refusal("move", source=name, destination="other") == "exists"
    assert await box.refusal("move", source=name, destination="d", overwrite=True) == "exists"
    assert await box.refusal("move", source="d", destination="d/e/f") == "invalid_input"
    await box.ok("move", source=name, destination="d/new/name")
    await box.sh("ln -s d link")
    await box.ok("delete", path="link", recursive=True)
    assert await box.sh("cat d/new/name") == "one two"
    assert await box.refusal("delete", path="d") == "not_empty"
    await box.ok("delete", path="d/", recursive=True)
    assert await box.refusal("delete", path="d") == "not_found"
    assert await box.sh("ls") == "other"


async def test_file_operations_keep_to_the_path_policy(box):
    await box.put({"conf/key": "k", "elsewhere/key": "e"})
    await box.sh("ln -s .. up")
    for tool, input in [
        ("delete", {"path": ".", "recursive": True}),
        ("delete", {"path": "conf", "recursive": True}),
        ("delete", {"path": "up/x"}),
        ("move", {"source": "conf", "destination": "open"}),
        ("move", {"source": "elsewhere", "destination": "../out"}),
        ("mkdir", {"path": "up/x"}),
        ("append", {"path": "conf/key", "content": "x"}),
    ]:
        assert await box.refusal(tool, **input) == "denied", (tool, input)
    assert await box.sh("cat conf/key") == "k"


async def test_code_runs_or_the_missing_interpreter_is_named(box):
    sources = {
        "python": f"x = '{'y' * 300_000}'\nprint('$HOME `a`'); raise SystemExit(3)",
        "bash": "cat\necho '$HOME `a`'; exit 3",
        "node": "console.log('$HOME `a`'); process.exitCode = 3",
        "ruby": "puts '$HOME `a`'; exit 3",
    }
    for language, code in sources.items():
        program = "python3" if language == "python" else language
        result = await box.call("run_code", language=language, code=code)
        if await box.sh(f"command -v {program} || true") != "[no output]":
            assert result.text == "$HOME `a`\n[exit code 3]"
        else:
            assert (result.error.code, program in result.text) == ("interpreter_missing", True)


async def test_a_plan_is_ticked_off_and_every_other_byte_survives(box):
    await box.put({"plan.md": b"\xef\xbb\xbf* [X] old\r\nCaf\xe9 notes\r\n"})
    assert await box.ok("plan", action="show") == "1. [x] old"
    await box.ok("plan", action="create", steps=["a", "b\n- [ ] c", "d"])
    await asyncio.gather(*(box.ok("plan", action="tick", step=n) for n in (1, 3)))
    assert await box.refusal("plan", action="tick", step=4) == "invalid_input"
    notes = b"\xef\xbb\xbfCaf\xe9 notes\r\n"
    steps = b"- [x] a\r\n- [ ] b - [ ] c\r\n- [x] d\r\n"
    assert await box.workspace.download("plan.md") == notes + steps
    await box.ok("plan", action="clear")
    assert await box.workspace.download("plan.md") == notes


async def test_code_is_searched(box):
    await box.put({"a b.py": "def parseInvoice(): pass", "conf/key": "invoice"})
    assert await box.ok("search_code", query="invoices") == "a b.py:1-1\ndef parseInvoice(): pass"


TRAPPED = """
git init -q -b main . && git config user.name A && git config user.email a@example.com
git add . && git commit -qm First && echo two >a.txt && echo new >conf/key && touch b.txt
printf '#!/bin/sh\\ntouch "%s/ran"\\n' "$PWD" >.git/trap && chmod +x .git/trap
echo '* filter=f.g diff=d' >.gitattributes && cp .git/trap .git/hooks/post-index-change
for key in core.fsmonitor core.pager diff.external diff.d.command diff.d.textconv gpg.program \\
    filter.f.g.clean filter.f.g.process; do git config $key "$PWD/.git/trap"; done
git config filter.f.g.required true && git config log.showSignature true
"""


async def test_git_reports_without_running_what_the_repository_names(box):
    if box.kind == "busybox":
        assert await box.refusal("git_status") == "git_missing"
        return
    assert await box.refusal("git_status") == "not_a_repository"
    await box.put({"a.txt": "one\n", "b.txt": "same\n", "conf/key": "old\n"})
    await box.sh(TRAPPED)
    assert await box.ok("git_status") == "## main\n M a.txt\n?? .gitattributes"
    for arguments in ({}, {"revision": "HEAD"}, {"path": "a.txt"}):
        diff = await box.ok("git_diff", **arguments)
        assert ("-one\n+two\n" in diff, "conf/key" in diff, "b.txt" in diff) == (True, False, False)
    assert await box.ok("git_diff", staged=True) == "There are no changes.\n"
    assert (await box.ok("git_log")).endswith(" A: First")
    blob = await box.sh("git rev-parse HEAD:conf/key")
    for revision in ("--output=x", "HEAD:conf/key", blob):
        await box.refusal("git_diff", revision=revision, path="a.txt")
    assert await box.sh("ls ran 2>/dev/null; git diff >/dev/null 2>&1; ls ran") == "ran"
