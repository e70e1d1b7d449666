"""Try three models from one point of a conversation, and keep the one whose tests pass.

python examples/three_models.py                      scripted models
python examples/three_models.py MODEL MODEL MODEL    real ones, whose commands run on this machine
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from toolberth import Runtime, Session
from toolberth_env_host import Host
from toolberth_testing import ScriptedModel


def mending(new_text: str) -> ScriptedModel:
    edit = {"path": "basket.py", "old_text": "sum(prices) - discount_percent", "new_text": new_text}
    return ScriptedModel([("edit", edit), "Mended."])


SCRIPTED = {
    "reader": ScriptedModel([("read", {"path": "basket.py"}), "It takes the percentage as cents."]),
    "hasty": mending("sum(prices)"),
    "careful": mending("sum(prices) * (100 - discount_percent) // 100"),
    "muddled": mending("sum(prices) * discount_percent // 100"),
}


async def attempt(session: Session, model: str) -> Session | None:
    fork = await session.fork(model=model)  # With the conversation, and a folder of its own.
    await fork.send("Mend it.")
    tests = await fork.workspace("here").exec(["python3", "-m", "unittest"])
    print(f"{model}: the tests {'fail' if tests.exit_code else 'pass'}")
    if tests.exit_code:
        await fork.delete()
        return None
    return fork


async def main(folder: Path, models: list[str]) -> None:
    project = shutil.copytree(Path(__file__).parent / "repair/project", folder / "project")
    async with Runtime(
        journal=folder / "journal.db", environments={"here": Host(root=project)}, models=SCRIPTED
    ) as runtime:
        session = await runtime.create_session(
            tools=["bash@here", "read@here", "edit@here"], model=models[0] if models else "reader"
        )
        await session.send("Why does `python3 -m unittest` fail? Change nothing yet.")
        tries = (attempt(session, model) for model in models or ["hasty", "careful", "muddled"])
        passed = [fork for fork in await asyncio.gather(*tries) if fork]
        await session.delete()  # A fork does not need its parent.
        if passed:
            mended = await passed[0].workspace("here").download("basket.py")
            print(f"Kept {passed[0].model}:\n{mended.decode()}")
        for fork in passed:
            await fork.delete()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder), sys.argv[1:]))
