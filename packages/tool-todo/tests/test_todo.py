async def test_the_list_outlives_the_process_and_bad_input(make_runtime):
    session = await (await make_runtime()).create_session(tools=["todo"])
    items = [{"content": "Read", "status": "completed"}, "Write"]
    await session.call("todo", {"action": "set", "items": items})
    assert (await session.call("todo", {"action": "set"})).error.code == "invalid_input"
    await session.close()

    session = await (await make_runtime()).open_session(session.id)
    assert (await session.call("todo", {"action": "get"})).text == "[x] Read\n[ ] Write"
