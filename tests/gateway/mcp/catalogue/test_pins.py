import pytest
from django.db import OperationalError
from prometheus_client import REGISTRY

from gateway import threads
from gateway.mcp.catalogue import versions
from gateway.mcp.tables import ToolVersion
from gateway.refusals import Code, Refusal
from tenants.actions.pins import accept_tool
from tenants.models import Backend
from tests.gateway.mcp.catalogue.support import StubLink, World, eventually, listed, names, tool

pytestmark = pytest.mark.django_db(transaction=True)


async def accept(world, name, description):
    def accept_version(edit):
        version = ToolVersion.of(world.tenant).get(name=name, definition__contains=description)
        accept_tool(edit, Backend.of(world.tenant).get(), name, version.digest)

    await world.edit(accept_version)


async def verdict(catalogue, world, name):
    try:
        return "flagged" if (await catalogue.tool(world.view("a"), name))[2].is_changed else "fine"
    except Refusal as refusal:
        return refusal.code


def test_a_change_is_recorded_once_and_flagged_until_accepted(tenant, caplog):
    link = StubLink(tool("x", "First."), "y")
    world, count = World(tenant, a=link), REGISTRY.get_sample_value("countersign_tool_changes_total")

    async def scenario(catalogue):
        await names(catalogue, world.view())
        link.lists["tools"] = [tool("x", "Second."), dict(reversed(tool("y").items())), tool("z")]
        assert await names(catalogue, world.view("a")) == ["x", "y", "z"]
        async with world.worker() as other:
            assert [await verdict(other, world, name) for name in "xyz"] == ["flagged", "fine", "fine"]
        await accept(world, "x", "Second.")
        assert await verdict(catalogue, world, "x") == "fine"

    world.run(scenario)
    stored = ToolVersion.of(tenant).values_list("name", "origin")
    assert sorted(stored) == [("x", "baseline"), ("x", "changed"), ("y", "baseline"), ("z", "new")]
    assert REGISTRY.get_sample_value("countersign_tool_changes_total") == count + 1
    assert caplog.text.count("changed 1 of its tools: x.") == 1


def test_a_pinned_backend_offers_only_its_baseline_and_what_was_accepted(tenant):
    link = StubLink(tool("x", "First."), "y")
    world = World(tenant, settings={"pin_tools": True}, a=link)

    async def offered(catalogue, *tools):
        link.lists["tools"] = tools
        shown = await names(catalogue, world.view("a"))
        for name in (each["name"] for each in tools):
            assert await verdict(catalogue, world, name) == ("fine" if name in shown else Code.TOOL_WITHHELD)
        return shown

    async def scenario(catalogue):
        assert await names(catalogue, world.view("a")) == ["x", "y"]
        assert await offered(catalogue, tool("x", "Second."), tool("y"), tool("z", "New.")) == ["y"]
        await accept(world, "x", "Second.")
        await accept(world, "z", "New.")
        assert await offered(catalogue, tool("x", "Second."), tool("z", "New.")) == ["x", "z"]
        assert await offered(catalogue, tool("x", "Third."), tool("y") | {"unknown": 1}) == []
        assert await offered(catalogue, tool("x", "First.")) == ["x"]

    world.run(scenario)


@pytest.mark.parametrize("by", ["announcing", "listing"])
def test_what_one_worker_learns_reaches_the_others(tenant, by):
    link = StubLink("x")
    world = World(tenant, settings={"pin_tools": True}, a=link)

    async def scenario(catalogue):
        assert await verdict(catalogue, world, "x") == "fine"
        link.lists["tools"] = [tool("x", "Changed.")]
        async with world.worker() as other:
            if by == "announcing":
                await other.changed(world.view(), world.snapshot.backends["a"])
            else:
                await listed(other, world.view())

            async def is_withheld():
                return await verdict(catalogue, world, "x") == Code.TOOL_WITHHELD

            await eventually(is_withheld)

    world.run(scenario)


def test_a_tool_that_one_worker_has_just_listed_is_found_on_another(tenant, monkeypatch):
    monkeypatch.setattr("gateway.mcp.catalogue.catalogue.RELISTED_SECONDS", 60)
    link = StubLink("x")
    world = World(tenant, a=link)

    async def scenario(catalogue):
        await listed(catalogue, world.view())
        link.lists["tools"].append(tool("y"))
        async with world.worker() as other:
            await listed(other, world.view())
        assert await verdict(catalogue, world, "y") == "fine"

    world.run(scenario)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_only_a_pinned_backend_stops_when_nothing_can_be_recorded(tenant, monkeypatch, is_pinned):
    def fail(*_):
        raise OperationalError

    world = World(tenant, settings={"pin_tools": is_pinned}, a=StubLink("x"))

    async def scenario(catalogue):
        with monkeypatch.context() as broken:
            broken.setattr(versions, "record", fail)
            assert await verdict(catalogue, world, "x") == (Code.JOURNAL_UNAVAILABLE if is_pinned else "fine")
            if is_pinned:
                with pytest.raises(Refusal, match="pinned"):
                    await listed(catalogue, world.view())
        assert await names(catalogue, world.view()) == ["a__x"]

    world.run(scenario)


def test_past_versions_are_bounded_but_trusted_ones_stay(tenant, monkeypatch):
    monkeypatch.setattr(versions, "MAX_PAST_CHANGES_OF_A_TOOL", 2)
    monkeypatch.setattr(versions, "MAX_PAST_VERSIONS", 5)
    link = StubLink()
    world = World(tenant, a=link)

    async def scenario(catalogue):
        for number in range(12):
            link.lists["tools"] = [tool("x", f"v{number}."), tool(f"t{number}")]
            await listed(catalogue, world.view())
            if number == 1:
                await accept(world, "x", "v1.")
        kept = await threads.run(lambda: list(ToolVersion.of(tenant).values_list("name", "definition")))
        of_x = [number for number in range(12) if any(f"v{number}." in text for _, text in kept)]
        assert of_x == [0, 1, 9, 10, 11]
        assert {name for name, _ in kept} == {"x", "t0", "t8", "t9", "t10", "t11"}

    world.run(scenario)
