"""A checkpoint of 10,000 files of which one has changed, beside `git status` in the same tree.

The checkpoint is timed from the model's last answer to the end of the turn, with its commit.
"""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from toolberth import Runtime
from toolberth_env_host import Host
from toolberth_testing import ScriptedModel


def plant(root, files):
    """Twenty files to a folder, three levels down, of 2 KB on average."""
    chance = random.Random(0)
    for number in range(files):
        folder = root / f"package{number // 2000}/part{number // 200}/module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(chance.randbytes(chance.randint(50, 2000)).hex())
    (root / ".gitignore").write_text("__pycache__/\n*.log\n/build\n.env\n")
    time.sleep(1.1)  # Or else git would read again each file that is as new as its index.
    commit = "git -c user.name=n -c user.email=n@example.com -c gc.auto=0 commit -qm files"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, cwd=root, check=True)


def git_status(root):
    began = time.perf_counter()
    done = subprocess.run(["git", "status", "--porcelain"], cwd=root, capture_output=True)
    assert done.stdout.count(b"\n") == 1, done
    return time.perf_counter() - began


async def main(folder, files, rounds):
    root, changed = folder / "tree", "package0/part0/module0/file0.py"
    plant(root, files)
    answered = []

    def model(request):
        answered.append(time.perf_counter())
        asked = request.messages[-1].role == "user"
        return ("bash", {"command": f"echo more >>{changed}"}) if asked else "Done."

    async with Runtime(
        journal=folder / "journal.db", environments={"here": Host(root=root)}
    ) as runtime:
        session = await runtime.create_session(["bash@here"], model=ScriptedModel(model))
        began = time.perf_counter()
        await session.send("Change one file.")
        first, ours, gits = time.perf_counter() - began, [], []
        for _ in range(rounds):
            await session.send("Change one file.")
            ours.append(time.perf_counter() - answered[-1])
            gits.append(git_status(root))
        last = [event async for event in session.events(kind="environment.checkpoint")][-1]
        assert last.data["changed"] == [{"path": changed, "change": "modified"}], last
        stored = len(json.dumps(last.data, separators=(",", ":")))
        stored += sum([len(await runtime.journal.blob(hash)) for hash in last.blobs])
        await session.delete()

    checkpoint, git = statistics.median(ours), statistics.median(gits)
    print(f"{files:,} files, one changed; medians of {rounds}")
    print(f"checkpoint   {checkpoint * 1000:7.1f} ms  ({checkpoint / git:.2f}x git status)")
    print(f"git status   {git * 1000:7.1f} ms")
    print(f"stored       {stored:7,} bytes, for a file of {(root / changed).stat().st_size:,}")
    print(f"first turn   {first * 1000:7.0f} ms, which stores every file")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder), args.files, args.rounds))
