import subprocess
import sys
from pathlib import Path


def test_a_folder_goes_in_and_comes_out_the_same(tmp_path):
    def toolberth(*words):
        program = Path(sys.executable).with_name("toolberth")
        argv = [program, *words, "--session", "s", "--config", "toolberth.toml"]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "toolberth.toml").write_text(
        'journal = "journal.db"\ntools = ["ls@box"]\n[environments.box]\nkind = "host"\nroot = "w"'
    )
    for folder in ("w", "data/deep"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "data/deep/run").write_bytes(b"\0\xff")
    (tmp_path / "data/deep/run").chmod(0o755)
    assert toolberth("call", "ls", "{}").returncode == 0

    assert toolberth("cp", "data", "box:").returncode == 0
    assert toolberth("cp", "box:data", "back").returncode == 0
    copy = tmp_path / "back/deep/run"
    assert (copy.read_bytes(), copy.stat().st_mode & 0o100) == (b"\0\xff", 0o100)

    missing = toolberth("cp", "box:absent", ".")
    assert missing.returncode != 0
    assert "No such file" in missing.stderr
    assert "Traceback" not in missing.stderr
