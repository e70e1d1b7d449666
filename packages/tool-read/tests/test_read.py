from toolberth import Placement
from toolberth_env_host import Host


async def test_following_the_offsets_gives_every_line_once(make_runtime, tmp_path):
    lines = [f"line {n} {'x' * 90}" for n in range(1000)]
    (tmp_path / "f").write_text("\n".join(lines))
    runtime = await make_runtime(environments={"here": Host(root=tmp_path)})
    plain = Placement("read@here", settings={"line_numbers": False})
    session, seen = await runtime.create_session(tools=[plain]), []
    while (page := await session.call("read", {"path": "f", "offset": len(seen) + 1})).data["more"]:
        *shown, note = page.text.split("\n")
        seen += shown
        assert f"offset={len(seen) + 1}." in note
    assert seen
    assert seen + page.text.split("\n") == lines
