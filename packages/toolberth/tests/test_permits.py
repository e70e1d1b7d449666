import asyncio

import pytest
from pydantic import BaseModel
from toolberth import ConfigError, Context, Permit, TurnStopped, hookimpl, tool
from toolberth_testing import ScriptedModel, until


class Rules(BaseModel):
    deny: list[str] = []


class Guard:
    """Asks about `risky`, and denies what a session's options list."""

    @hookimpl
    def toolberth_options(self):
        return {"rules": Rules}

    @hookimpl
    def toolberth_permit(self, request):
        if request.input.get("text") == "break the guard":
            raise RuntimeError("oops")
        if request.name in request.options.get("rules", Rules()).deny:
            return Permit("deny", "Not here.")
        return Permit("ask", "It is risky.") if request.name == "risky" else None


def record(ctx: Context, text: str):
    ctx.deps.append(text)
    return text


@tool(recovery="resume", timeout=None)
async def delegate(ctx: Context, tools: list[str] | None = None):
    child = await ctx.spawn(tools=tools)
    turn = await child.resume() or await child.send("Child.", key="job")
    if turn.status == "waiting":
        raise TurnStopped(turn.error.code, turn.error.message, status="waiting")
    return turn.text or turn.status


@tool
async def hang(ctx: Context):
    ctx.deps.append("hanging")
    await asyncio.Event().wait()


TOOLS = [tool(record, name="safe"), tool(record, name="risky"), delegate, hang]
BOTH = [("risky", {"text": "r"}), ("safe", {"text": "s"})]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def boot(make_runtime, ran):
    async def make(*script, **arguments):
        models = {"m": ScriptedModel(script)}
        return await make_runtime(
            models=models, tools=TOOLS, plugins=[Guard()], deps=ran, **arguments
        )

    return make


def create(runtime, **options):
    return runtime.create_session(tools=[t.name for t in TOOLS], model="m", id="s", **options)


async def test_a_call_waits_durably_while_its_sibling_runs_once(boot, ran):
    session = await create(await boot(BOTH))
    assert ((await session.send("Go.")).status, session.status) == ("waiting", "waiting")
    await session.close()
    later = await boot("Done.")
    assert (await later.list_sessions())[0].status == "waiting"
    session = await later.open_session("s")
    assert ((await session.resume()).status, ran) == ("waiting", ["s"])
    [approval] = session.approvals
    assert (approval.tool, approval.input, approval.reason) == (
        "risky",
        {"text": "r"},
        "It is risky.",
    )
    await session.approve()
    turn = await session.resume()
    assert (turn.number, turn.text, ran) == (1, "Done.", ["s", "r"])


async def test_the_model_reads_the_reason_for_a_denial_left_in_the_inbox(boot, ran):
    runtime = await boot(BOTH, "Understood.")
    session = await create(runtime)
    await session.send("Go.")
    reader = await runtime.open_session("s", readonly=True)
    for reason in ("Too late at night.", "A second answer."):
        await reader.deny(reason=reason)
    await until(lambda: not session.approvals)
    await session.resume()
    assert session.transcript[2].parts[0].text.endswith("Too late at night.")
    assert ran == ["s"]


@pytest.mark.parametrize(("answer", "expected"), [(True, ["r", "s"]), (False, ["s"]), ("y", ["s"])])
async def test_an_approver_answers_on_the_spot(boot, ran, answer, expected):
    async def approver(approval):
        return answer

    session = await create(await boot(BOTH, "Done.", approver=approver))
    assert ((await session.send("Go.")).status, sorted(ran)) == ("ok", expected)


async def test_an_approval_covers_one_direct_call(boot, ran):
    session = await create(await boot())
    assert (await session.call("risky", {"text": "r"})).error.code == "approval_required"
    await session.approve()
    assert (await session.call("risky", {"text": "other"})).error.code == "approval_required"
    await session.resume()
    await session.resume()
    assert (await session.call("risky", {"text": "r"})).error.code == "approval_required"
    assert ran == ["r"]


async def test_a_new_message_drops_the_waiting_call(boot, ran):
    session = await create(await boot(BOTH, "Fine."))
    await session.send("Go.")
    assert ((await session.send("Never mind.")).text, session.approvals) == ("Fine.", [])
    with pytest.raises(ConfigError, match="No call is waiting"):
        await session.approve()
    assert ran == ["s"]


async def test_a_guard_that_fails_denies(boot):
    result = await (await create(await boot())).call("safe", {"text": "break the guard"})
    assert result.error.code == "denied"


async def test_a_session_with_rules_does_not_open_without_their_plugin(boot, make_runtime):
    await (await create(await boot(), options={"rules": {"deny": ["safe"]}})).close()
    with pytest.raises(ConfigError, match='No section "rules"'):
        await (await make_runtime()).open_session("s")


async def test_a_child_is_bound_by_its_parents_rules_tools_and_limits(boot, ran):
    script = [("delegate", {}), ("safe", {"text": "s"}), "Refused.", "Never asked."]
    options = {"options": {"rules": {"deny": ["safe"]}}, "limits": {"steps": 3}}
    session = await create(await boot(*script), **options)
    turn = await session.send("Go.")
    assert (turn.status, turn.usage.requests, ran) == ("limit", 3, [])
    assert "its parent does not" in (await session.call("delegate", {"tools": ["other"]})).text


async def test_a_childs_approval_is_decided_at_the_root_by_a_later_process(boot, ran):
    session = await create(await boot(("delegate", {}), BOTH))
    assert (await session.send("Go.")).status == "waiting"
    await session.close()
    runtime = await boot("Child done.", "Parent done.")
    session = await runtime.open_session("s")
    await session.approve()
    assert ((await session.resume()).text, ran) == ("Parent done.", ["s", "r"])
    assert session.transcript[2].parts[0].text == "Child done."
    assert len(await runtime.list_sessions(children=True)) == 2
    await session.delete()
    assert await runtime.list_sessions(children=True) == []


async def test_children_are_interrupted_with_their_parent(boot, ran):
    runtime = await boot(("delegate", {}), ("hang", {}))
    session = await create(runtime)
    turn = await session.submit("Go.")
    await until(lambda: ran)
    await session.interrupt()
    assert (await turn).status == "cancelled"
    assert {info.status for info in await runtime.list_sessions(children=True)} == {"idle"}


async def test_children_are_resumed_with_their_parent(boot, ran):
    session = await create(await boot(("delegate", {}), ("hang", {})))
    await session.submit("Go.")
    await until(lambda: ran)
    await session.close(suspend=True)
    session = await (await boot("Child done.", "Parent done.")).open_session("s")
    assert ((await session.resume()).text, ran) == ("Parent done.", ["hanging"])
