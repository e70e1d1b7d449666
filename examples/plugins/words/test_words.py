import pytest


@pytest.mark.asyncio
async def test_words_are_counted(toolberth_runtime):
    session = await toolberth_runtime.create_session(tools=["count_words"])
    assert (await session.call("count_words", {"text": "one two"})).data == 2
