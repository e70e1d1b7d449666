"""The environment that the docs show, taken from the page and run as a stranger would run it."""

import re
from pathlib import Path

from toolberth_testing.workspace import Rig

PAGE = Path(__file__).parents[3] / "docs/plugins.md"


async def test_the_documented_environment_works(toolberth_runtime, tmp_path):
    [source] = [
        b for b in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S) if "ExecInstance" in b
    ]
    names = {"__name__": __name__}
    exec(source, names)
    (tmp_path / "root").mkdir()
    box = await Rig.create(toolberth_runtime, names["Shell"](root=tmp_path / "root"))
    await box.ok("write", path="d/f", content="one\n")
    await box.ok("edit", path="d/f", old_text="one", new_text="two")
    await box.sh("cd d; export A=1")
    assert await box.sh("cat f; echo $A") == "two\n1"
    assert await box.ok("grep", pattern="t.o") == "d/f:1:two"
    assert (await box.call("bash", command="sleep 999", timeout=0.1)).status == "timeout"
    await box.session.delete()
