import pytest
from toolberth import Capability, Environment, Grants, Instance, Placement, ToolError, tool

SHELVES = {}


class Shelf(Instance, Capability):
    def __init__(self, resource):
        self.resource = resource


class Shelves(Environment):
    kind = "shelves"
    provides = (Shelf,)

    async def start(self, berth):
        if berth.existing and berth.resource not in SHELVES:
            raise ToolError("environment_lost", "The shelf is gone.")
        SHELVES.setdefault(berth.resource, [])
        return Shelf(berth.resource)

    async def remove(self, berth):
        SHELVES.pop(berth.resource, None)


@tool
async def put(item: str, shelf: Shelf):
    SHELVES[shelf.resource].append(item)
    return SHELVES[shelf.resource]


@pytest.fixture
async def runtime(make_runtime):
    SHELVES.clear()
    environments = {"own": Shelves(), "private": Shelves(), "manual": Shelves(lifecycle="manual")}
    return await make_runtime(
        environments=environments, tools=[put, tool(put.function, name="other")]
    )


@pytest.fixture
async def session(runtime):
    grants = Grants(
        environments=["own"], templates=["own", "manual"], tools=["put"], max_instances=2
    )
    return await runtime.create_session(
        tools=[Placement("environments", grants=grants), "put@private"]
    )


@pytest.fixture
def do(session):
    return lambda action, **input: session.call("environments", {"action": action, **input})


PUT = {"tool": "put", "input": {"item": "a"}}


async def test_a_model_creates_uses_and_deletes_an_environment(session, do):
    ref = (await do("create", template="own")).data["ref"]
    assert SHELVES == {}
    assert (await do("call", ref=ref, **PUT)).data == ["a"]
    inspected = (await do("inspect", ref=ref)).data
    assert (inspected["status"], inspected["tools"][0]["name"]) == ("running", "put")
    await do("delete", ref=ref)
    assert SHELVES == {}
    assert [each["name"] for each in (await do("list")).data["environments"]] == ["own"]
    kinds = [event.kind.split(".")[1] async for event in session.events(kind="environment.")]
    assert kinds == ["added", "starting", "started", "removing", "removed"]


async def test_a_stale_reference_cannot_reach_a_replacement(do):
    await do("call", ref="own#1", **PUT)
    fresh = (await do("reset", ref="own#1")).data["ref"]
    deleted = (await do("create", template="own")).data["ref"]
    await do("delete", ref=deleted)
    await do("create", template="own")
    for ref in ("own#1", "own", deleted):
        assert (await do("call", ref=ref, **PUT)).error.code == "stale_reference"
    assert (await do("call", ref=fresh, **PUT)).data == ["a"]


async def test_grants_and_the_instance_limit_hold(do):
    assert (await do("delete", ref="private#1")).error.code == "not_found"
    assert (await do("create", template="private")).error.code == "denied"
    assert (await do("call", ref="own#1", tool="other", input={})).error.code == "denied"
    assert [(await do("create", template="own")).status for _ in "123"] == ["ok", "ok", "error"]


async def test_without_grants_nothing_can_be_reached(runtime):
    session = await runtime.create_session(tools=["environments", "put@own"])
    assert (await session.call("environments", {"action": "list"})).data["environments"] == []


async def test_a_manual_environment_waits_to_be_set_up(do):
    ref = (await do("create", template="manual")).data["ref"]
    assert (await do("call", ref=ref, **PUT)).error.code == "not_started"
    await do("setup", ref=ref)
    assert (await do("call", ref=ref, **PUT)).status == "ok"


async def test_a_lost_environment_stays_lost_until_it_is_reset(runtime, session):
    await session.call("put", {"item": "a"})
    await session.close()
    SHELVES.clear()
    session = await runtime.open_session(session.id)
    for _ in "12":
        assert (await session.call("put", {"item": "b"})).error.code == "environment_lost"
    await session.environments.reset("private")
    assert (await session.call("put", {"item": "c"})).data == ["c"]


async def test_created_environments_survive_reopening_and_go_with_the_session(runtime, session, do):
    ref = (await do("create", template="own")).data["ref"]
    await do("call", ref=ref, **PUT)
    await session.close()
    session = await runtime.open_session(session.id)
    assert (await session.environments.call(ref, **PUT)).data == ["a", "a"]
    assert await runtime.live_resources() == set(SHELVES)
    await session.end()
    assert (SHELVES, await runtime.live_resources()) == ({}, set())
