"""An application's or a tool's mistake gives a message, and never a call that hangs."""

import asyncio
from datetime import timedelta

import pytest
from toolberth import ConfigError, tool
from toolberth_testing import ScriptedModel


class Abort(BaseException):
    pass


@tool
async def abort():
    raise Abort("Stop.")


@tool(timeout=lambda input: input.missing)
async def untimed():
    pass


@pytest.fixture
async def session(make_runtime):
    runtime = await make_runtime(tools=[abort, untimed], models={"m": ScriptedModel(["Hi."])})
    return await runtime.create_session(["abort", "untimed"])


@pytest.mark.parametrize("name", ["abort", "untimed"])
async def test_any_failure_of_a_tool_is_a_result(session, name):
    result = await asyncio.wait_for(asyncio.shield(session.call(name)), 5)
    assert result.status == "error"


@pytest.mark.parametrize("timeout", ["5", timedelta(seconds=5), -1, float("nan")])
async def test_a_timeout_that_is_no_number_of_seconds_is_refused(session, timeout):
    with pytest.raises(ConfigError, match="seconds"):
        await asyncio.wait_for(asyncio.shield(session.call("abort", timeout=timeout)), 5)


async def test_one_attachment_needs_no_list(session, tmp_path):
    (picture := tmp_path / "a.png").write_bytes(b"png")
    await session.send("Look.", attachments=str(picture))
    assert session.transcript[0].parts[-1].name == "a.png"


async def test_an_output_type_must_be_a_pydantic_model(session):
    with pytest.raises(ConfigError, match="pydantic"):
        await session.send("Go.", output=dict)
