import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from gateway.mcp.catalogue import gathering, listings, pages, showing
from gateway.mcp.catalogue.catalogue import UNAVAILABLE_KEY
from gateway.mcp.upstream.links import BackendFault
from gateway.mcp.wire import INVALID_PARAMS, MODERN, Reply, RpcError
from gateway.policy import tools as tool_policies
from gateway.refusals import Code, Refusal
from tenants.actions.policies import save_policy
from tests.gateway.mcp.catalogue.support import StubLink, World, eventually, listed, names, tool

pytestmark = pytest.mark.django_db(transaction=True)


def down():
    return BackendFault(Code.UPSTREAM_UNREACHABLE, "It is down.")


def test_definitions_pass_whole_and_a_bad_entry_is_skipped_alone(tenant):
    good = tool("x__y", properties={"n": {"maximum": 10**30}}) | {"novel": [1.5, None], "_meta": {"é": 1}}
    deep = tool("deep", default=[])
    for _ in range(70):
        deep["inputSchema"]["default"] = [deep["inputSchema"]["default"]]
    bad = [7, None, {}, {"name": "bare"}, tool(""), tool("a\u200bb"), deep]
    bad += [tool("x__y", "Again."), tool("t" * 257), tool("typed", type="string"), tool("said", 3)]
    world = World(tenant, a=StubLink(good, *bad, "last", page_size=3), b=StubLink("z"), ungranted=["b"])

    async def scenario(catalogue):
        assert await listed(catalogue, world.view("a")) == {"tools": [good, tool("last")]}
        assert await listed(catalogue, world.view()) == {
            "tools": [good | {"name": "a__x__y"}, tool("a__last")]
        }
        backend, _, found = await catalogue.tool(world.view(), "a__x__y")
        assert (backend.name, found.name) == ("a", "x__y")
        messages = set()
        for shown in ("a__z", "b__z", "c__z", "a__bare", "a__", "z"):
            with pytest.raises(Refusal) as refused:
                await catalogue.tool(world.view(), shown)
            messages.add((refused.value.code, refused.value.message.replace(f'"{shown}"', "")))
        assert [code for code, _ in messages] == [Code.TOOL_NOT_FOUND]
        assert not world.links["b"].asked

    world.run(scenario)


def test_no_entry_makes_a_client_refuse_the_whole_list(tenant):
    rows, plain = {"type": "array"}, {"type": "object", "properties": {"a": {}, "b": {"not": {}}}}
    loose = {"type": "object", "properties": {"a": True, "b": False}, "required": None}
    nulls = {"title": None, "annotations": {"title": None}, "icons": [{"src": "a:", "theme": None}]}
    bad = [{"annotations": {"readOnlyHint": "yes"}}, {"icons": [{}]}, {"execution": {"taskSupport": 1}}]
    link = StubLink(
        tool("rows") | {"outputSchema": rows},
        tool("loose") | {"inputSchema": loose, "outputSchema": loose} | nulls,
        *(tool(f"bad{number}") | fields for number, fields in enumerate(bad)),
        tool("bad", properties={"a": "string"}),
        prompts=[{"name": "p", "arguments": [{"name": "a", "required": None}]}],
    )
    world = World(tenant, a=link)
    tidy = tool("loose") | {"inputSchema": plain, "outputSchema": plain}
    tidy |= {"annotations": {}, "icons": [{"src": "a:"}]}

    async def scenario(catalogue):
        assert (await listed(catalogue, world.view("a")))["tools"] == [tool("rows"), tidy]
        modern = await listed(catalogue, world.view("a", version=MODERN))
        assert modern["tools"] == [tool("rows") | {"outputSchema": rows}, tidy]
        prompts = await listed(catalogue, world.view("a"), "prompts/list")
        assert prompts == {"prompts": [{"name": "p", "arguments": [{"name": "a"}]}]}

    world.run(scenario)


def test_a_name_too_long_to_call_is_not_listed(tenant):
    world = World(tenant, a=StubLink("x" * 253, "y" * 254))

    async def scenario(catalogue):
        assert await names(catalogue, world.view()) == ["a__" + "x" * 253]
        assert len(await names(catalogue, world.view("a"))) == 2

    world.run(scenario)


def test_a_list_shows_only_what_scopes_and_enforced_policies_allow(tenant, monkeypatch):
    world = World(tenant, a=StubLink("get", "put", "delete", prompts=[{"name": "p"}]), b=StubLink("get"))
    end = datetime.now(UTC) + timedelta(hours=1)

    async def scenario(catalogue):
        narrow = world.view(scopes=["tool:a__*t"])
        assert await names(catalogue, narrow) == ["a__get", "a__put"]
        assert not world.links["b"].asked
        assert await names(catalogue, narrow, "prompts/list") == []
        with pytest.raises(Refusal, match="lacks"):
            await catalogue.prompt(narrow, "a__p")
        assert await names(catalogue, world.view(), "prompts/list") == ["a__p"]
        assert (await catalogue.prompt(world.view(), "a__p"))[2] == "p"

        await world.edit(save_policy, name="watch", kind="tools", spec={"deny": ["*"]}, mode="observe")
        await world.edit(save_policy, name="keep", kind="tools", spec={"deny": ["a__delete"]})
        assert await names(catalogue, world.view("a")) == ["get", "put"]
        assert (await catalogue.tool(world.view("a"), "delete"))[2].name == "delete"
        mission = {"intents": {"read": ["*__get"]}, "allow": ["read"], "expires_at": end.isoformat()}
        await world.edit(save_policy, name="mission", kind="mission", spec=mission)
        assert await names(catalogue, world.view()) == ["a__get", "b__get"]
        monkeypatch.setattr(tool_policies.time, "time", end.timestamp)
        assert await names(catalogue, world.view()) == []

    world.run(scenario)


def test_each_list_asks_again_unless_a_modern_backend_gave_it_a_lifetime(tenant):
    old, new = StubLink("x", extra={"ttlMs": 9999}), StubLink("x", version=MODERN, extra={"ttlMs": 60_000})
    world = World(tenant, old=old, new=new)

    async def scenario(catalogue):
        await names(catalogue, world.view())
        old.lists["tools"] = new.lists["tools"] = [tool("y")]
        assert await names(catalogue, world.view()) == ["new__x", "old__y"]
        async with world.worker() as other:
            await other.changed(world.view(), world.snapshot.backends["new"])

            async def has_noticed():
                return await names(catalogue, world.view()) == ["new__y", "old__y"]

            await eventually(has_noticed)

    world.run(scenario)


def test_a_call_lists_only_when_it_must(tenant, monkeypatch):
    link = StubLink("x")
    world = World(tenant, a=link)

    async def scenario(catalogue):
        monkeypatch.setattr("gateway.mcp.catalogue.catalogue.RELISTED_SECONDS", 60)
        await asyncio.gather(*(catalogue.tool(world.view(), "a__x") for _ in range(20)))
        link.lists["tools"].append(tool("y"))
        with pytest.raises(Refusal, match="no tool"):
            await catalogue.tool(world.view(), "a__y", afresh=True)
        monkeypatch.setattr("gateway.mcp.catalogue.catalogue.RELISTED_SECONDS", 0)
        await catalogue.tool(world.view(), "a__x")
        assert len(link.asked) == 1
        await catalogue.tool(world.view(), "a__y")
        await catalogue.tool(world.view(), "a__x", afresh=True)
        link.key = "another credential"
        await catalogue.tool(world.view(), "a__x")
        assert len(link.asked) == 4

    world.run(scenario)


def test_a_dead_backend_is_named_and_never_gives_an_empty_list(tenant):
    world = World(tenant, a=StubLink("x"), b=StubLink("y"), c=StubLink())
    world.links["a"].trouble = down()

    async def scenario(catalogue):
        assert await listed(catalogue, world.view()) == {
            "tools": [tool("b__y")],
            "_meta": {UNAVAILABLE_KEY: {"a": {"code": "upstream_unreachable", "message": "It is down."}}},
        }
        for view in (world.view("a"), world.view(scopes=["tool:a__*", "tool:b__other"])):
            with pytest.raises(BackendFault, match="down"):
                await listed(catalogue, view)
        for reply in (Reply(b'{"code":-32603,"message":"secret"}', True), Reply(b'{"tools":3}')):
            world.links["b"].trouble = reply
            for mount in ("b", None):
                with pytest.raises(BackendFault) as fault:
                    await listed(catalogue, world.view(mount))
                assert "secret" not in fault.value.message

    world.run(scenario)


def test_a_hanging_backend_is_waited_for_once_and_returns_by_itself(tenant, monkeypatch):
    world = World(tenant, a=StubLink("x"), b=StubLink("y"))

    async def scenario(catalogue):
        await names(catalogue, world.view("b"))
        world.links["a"].trouble = hang = asyncio.Event()
        monkeypatch.setattr(gathering, "PATIENCE_SECONDS", 0.05)
        first = await listed(catalogue, world.view())
        assert first["_meta"][UNAVAILABLE_KEY]["a"]["code"] == "upstream_timeout"
        # Waiting again would now outlast the scenario.
        monkeypatch.setattr(gathering, "PATIENCE_SECONDS", 600)
        monkeypatch.setattr(listings, "MAX_LISTING_SECONDS", 600)
        assert await names(catalogue, world.view()) == ["b__y"]
        hang.set()

        async def is_back():
            return await names(catalogue, world.view()) == ["a__x", "b__y"]

        await eventually(is_back)
        assert set(world.reported) == {"a"}

        # Otherwise its client would be told that it is back, list again, and miss it again.
        world.reported.clear()
        hang.clear()
        monkeypatch.setattr(gathering, "PATIENCE_SECONDS", 0.05)
        await catalogue.changed(world.view(), world.snapshot.backends["a"])
        assert "a__x" in await names(catalogue, world.view())
        assert "a" not in world.reported

    world.run(scenario)


def test_the_only_backend_has_a_deadline(tenant, monkeypatch):
    monkeypatch.setattr(listings, "MAX_LISTING_SECONDS", 0.01)
    world = World(tenant, a=StubLink("x"))

    async def scenario(catalogue):
        world.links["a"].trouble = asyncio.Event()
        with pytest.raises(BackendFault, match="did not answer tools/list within"):
            await listed(catalogue, world.view())

    world.run(scenario)


def test_paging_a_backend_is_bounded(tenant, monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGES", 5)
    looping, long = StubLink("x", extra={"nextCursor": "0"}), StubLink(*"abcdefgh", page_size=1)
    world = World(tenant, looping=looping, long=long)

    async def scenario(catalogue):
        assert await names(catalogue, world.view("looping")) == ["x"]
        assert len(looping.asked) == 2
        with pytest.raises(BackendFault, match="too much"):
            await listed(catalogue, world.view("long"))

    world.run(scenario)


@pytest.mark.parametrize("page_bytes", [1, 200, 330])
def test_a_long_list_is_paged_for_its_own_principal_on_any_worker(tenant, monkeypatch, page_bytes):
    monkeypatch.setattr(showing, "PAGE_BYTES", page_bytes)
    world = World(tenant, a=StubLink(*"abcd"), b=StubLink(), c=StubLink(*"efg"))

    async def scenario(catalogue):
        got = [await listed(catalogue, world.view())]
        async with world.worker() as other:
            while cursor := got[-1].get("nextCursor"):
                got.append(await listed(other, world.view(), cursor=cursor))
        assert [each["name"][-1] for page in got for each in page["tools"]] == [*"abcdefg"]
        assert all(page["tools"] for page in got)
        cursor = got[0]["nextCursor"]
        for view, method, wrong in [
            (world.view(subject="eve"), "tools/list", cursor),
            (world.view("a"), "tools/list", cursor),
            (world.view(), "prompts/list", cursor),
            *((world.view(), "tools/list", made_up) for made_up in ("2", "AAAA", "é", 2, [], cursor[::-1])),
        ]:
            with pytest.raises(RpcError) as error:
                await listed(catalogue, view, method, cursor=wrong)
            assert error.value.code == INVALID_PARAMS

    world.run(scenario)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_jsonrpc_backend_with_no_list_takes_any_name_unless_pinned(tenant, is_pinned):
    world = World(tenant, kind="jsonrpc", settings={"pin_tools": is_pinned}, a=StubLink())
    world.links["a"].trouble = Reply(b'{"code":-32601,"message":"No"}', is_error=True)

    async def scenario(catalogue):
        assert await listed(catalogue, world.view()) == {"tools": []}
        if is_pinned:
            with pytest.raises(Refusal, match="withheld"):
                await catalogue.tool(world.view(), "a__any")
        else:
            _, _, found = await catalogue.tool(world.view(), "a__any")
            found.check(world.view(), {"any": 1})
            assert (found.name, found.digest) == ("any", "")

    world.run(scenario)


def test_a_jsonrpc_backend_that_fails_to_list_lacks_a_list_only_if_it_never_had_one(tenant):
    world = World(tenant, kind="jsonrpc", a=StubLink("x"))
    link = world.links["a"]
    troubles = [BackendFault(Code.UPSTREAM_ERROR, "Status 500."), Reply(b'{"code":-32603}', is_error=True)]

    async def scenario(catalogue):
        for link.trouble in troubles:
            assert await names(catalogue, world.view()) == []
        link.trouble = None
        assert await names(catalogue, world.view()) == ["a__x"]
        for link.trouble in troubles:
            with pytest.raises(BackendFault):
                await names(catalogue, world.view())

    world.run(scenario)
