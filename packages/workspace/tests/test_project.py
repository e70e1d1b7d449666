import sys

import pytest
from pydantic import BaseModel
from toolberth_env_host import Host
from toolberth_workspace import project_tool

SOURCE = """
def halve(number):
    print("noise")
    return {"half": 10 // number and number / 2}
"""


class Half(BaseModel):
    half: int


@pytest.fixture
async def make_session(make_runtime, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/sums.py").write_text(SOURCE)
    (tmp_path / "sums.py").write_text("raise SystemExit('the workspace shadows the project')")

    async def make(python):
        @project_tool(str(tmp_path / "project"), "sums:halve", python=python)
        def halve(number: int) -> Half: ...

        runtime = await make_runtime(tools=[halve], environments={"here": Host(root=tmp_path)})
        return await runtime.create_session(tools=["halve@here"])

    return make


async def test_input_and_output_are_validated(make_session):
    session = await make_session(sys.executable)
    assert (await session.call("halve", {"number": 4})).data == {"half": 2}
    codes = {"four": "invalid_input", 3: "invalid_output", 0: "tool_failed"}
    results = {number: await session.call("halve", {"number": number}) for number in codes}
    assert {number: result.error.code for number, result in results.items()} == codes
    assert "ZeroDivisionError" in results[0].text


async def test_a_project_that_was_not_prepared_says_so(make_session):
    result = await (await make_session(None)).call("halve", {"number": 4})
    assert result.error.code == "not_prepared"
