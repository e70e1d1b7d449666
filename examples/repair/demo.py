"""Repair a failing test in a copy of the sample project, then print the session's journal."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

import toolberth_cli
from toolberth import Runtime, ToolberthError
from toolberth_env_host import Host
from toolberth_testing import ScriptedModel

PROMPT = "`python3 -m unittest` fails. Find the fault, mend it, and check that the tests pass."
SCRIPT = [
    ("bash", {"command": "python3 -m unittest"}),
    ("read", {"path": "basket.py"}),
    (
        "edit",
        {
            "path": "basket.py",
            "old_text": "sum(prices) - discount_percent",
            "new_text": "sum(prices) * (100 - discount_percent) // 100",
        },
    ),
    ("bash", {"command": "python3 -m unittest"}),
    "total() took the percentage off as cents. It now scales the sum, and both tests pass.",
]


async def repair(folder: Path) -> bool:
    model = os.environ.get("TOOLBERTH_MODEL")
    if model:
        print(f"Using {model}. Its commands run on this machine, in {folder / 'project'}.")
    else:
        print("TOOLBERTH_MODEL is not set, so the model is scripted. Tools and journal are real.")
    shutil.copytree(Path(__file__).parent / "project", folder / "project")
    async with Runtime(
        journal=folder / "journal.db",
        environments={"here": Host(root=folder / "project")},
        models={"script": ScriptedModel(SCRIPT)},
    ) as runtime:
        session = await runtime.create_session(
            id="demo",
            tools=[f"{name}@here" for name in ("bash", "read", "edit", "ls")],
            model=model or "script",
            limits={"steps": 30},
        )
        print(f"\n> {PROMPT}")
        turn = await session.send(PROMPT)
        print(turn.error.message if turn.error else turn.text)
        tests = await session.workspace("here").exec(["python3", "-m", "unittest"])
        await session.end()
        return tests.exit_code == 0


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="toolberth-demo-") as folder:
        try:
            passed = asyncio.run(repair(Path(folder)))
        except ToolberthError as error:
            print(error, file=sys.stderr)
            return 2
        print("\nThe journal, as `toolberth log demo` prints it:", flush=True)
        config = Path(folder, "toolberth.toml")
        config.write_text('journal = "journal.db"')
        toolberth_cli.main(["log", "demo", "--config", str(config)])
    print(f"\nThe project's tests {'pass' if passed else 'still fail'}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
