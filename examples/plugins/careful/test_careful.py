import pytest
from toolberth_testing import ScriptedModel


@pytest.mark.asyncio
async def test_the_answer_comes_after_a_review(toolberth_runtime):
    model = ScriptedModel(["Draft.", "Final."])
    session = await toolberth_runtime.create_session(tools=[], model=model, loop="careful")
    assert (await session.send("Write it.")).text == "Final."
    assert model.requests[1].messages[-1].text.startswith("Check your work")
