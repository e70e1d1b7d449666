"""What each profile can and cannot reach."""

import os
import socket
import uuid
from pathlib import Path

import pytest
from toolberth import Runtime
from toolberth_env_bubblewrap import Bubblewrap
from toolberth_testing.workspace import Rig

pytestmark = pytest.mark.slow
PROFILES = ["public-bot", "trusted-maintenance"]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.mark.parametrize("profile", PROFILES)
async def test_reach(profile, toolberth_runtime, root, tmp_path, monkeypatch):
    trusted, home = profile == "trusted-maintenance", tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in ("diary", "token"):
        (home / name).write_text(name)
    extras = {"credentials": [home / "token"]} if trusted else {}
    box = await Rig.create(toolberth_runtime, Bubblewrap(root=root, profile=profile, **extras))
    stray = Path("/tmp", uuid.uuid4().hex)

    with socket.create_server(("127.0.0.1", 0)) as server:
        expected = {
            "touch in-the-workspace ~/in-the-home": True,
            f"touch {stray}": True,
            "test $(stat -fc %T /tmp) = tmpfs": not trusted,
            "test -w /usr/bin": False,
            "test -w /": False,
            f"cat {home}/diary": False,
            f"cat {toolberth_runtime.journal.paths[0]}": False,
            "test -s /etc/shadow": False,
            f"test -d /proc/{os.getpid()}": False,
            "grep -q 'CapEff:.0*$' /proc/self/status": True,
            "test -e /etc/passwd": trusted,
            "cat ~/token": trusted,
            f"echo x >>{home}/token": False,
            "touch ~/.cache/entry": trusted,
            f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}": trusted,
        }
        results = {command: await box.call("bash", command=command) for command in expected}
    assert {command: r.data == {"exit_code": 0} for command, r in results.items()} == expected
    assert (root / "in-the-workspace").exists()
    assert not stray.exists()


async def test_commands_cannot_reach_the_journal_the_configuration_or_denied_files(root):
    (root / "conf").mkdir()
    (config := root / "conf/toolberth.toml").write_text('journal = "../journal.db"\n')
    (root / "keys").mkdir()
    for name in (".env", "keys/id", "open"):
        (root / name).write_text("content")
    async with Runtime.from_config(config) as runtime:
        box = await Rig.create(
            runtime, Bubblewrap(root=root, paths={".env": "deny", "keys": "deny"})
        )
        assert await box.sh("cat open .env keys/* journal.db* 2>/dev/null; true") == "content"
        await box.sh("! echo x >>conf/toolberth.toml && ! mv conf moved && ! rm journal.db")
        await box.session.delete()


async def test_a_read_only_workspace_holds_against_commands(toolberth_runtime, root):
    box = await Rig.create(toolberth_runtime, Bubblewrap(root=root, read_only=True))
    assert "Read-only" in await box.ok("bash", command="touch f")


async def test_without_namespaces_nothing_runs(toolberth_runtime, root, tmp_path, monkeypatch):
    refusal = "bwrap: No permissions to create a new namespace"
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho {refusal} >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    box = await Rig.create(toolberth_runtime, Bubblewrap(root=root))
    result = await box.call("bash", command="touch f")
    assert result.error.code == "environment_unavailable"
    assert refusal in result.text
    assert "user namespaces" in result.text
    assert not (root / "f").exists()
