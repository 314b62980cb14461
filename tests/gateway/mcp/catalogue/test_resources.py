from datetime import timedelta

import pytest
from django.utils import timezone

from gateway.mcp.catalogue import addresses
from gateway.mcp.tables import ResourceAddress
from gateway.mcp.upstream.links import BackendFault
from gateway.mcp.wire import RESOURCE_NOT_FOUND, RpcError
from gateway.refusals import Code, Refusal
from tests.gateway.mcp.catalogue.support import StubLink, World, names

pytestmark = pytest.mark.django_db(transaction=True)


def holding(*uris):
    templates = [{"uriTemplate": uri, "name": "t"} for uri in uris if "{" in uri]
    resources = [{"uri": uri, "name": "r"} for uri in uris if "{" not in uri]
    return StubLink(resources=resources, **{"resourceTemplates": templates} if templates else {})


async def place(catalogue, view, uri):
    backend, _, own = await catalogue.resource(view, uri)
    return backend.name, own


def test_uris_stay_as_they_are_unless_two_backends_share_one(tenant):
    world = World(
        tenant,
        a=holding("a://1", "both://1", "countersign:b:b://1", "a://t/{id}", "file:///{+path}"),
        b=holding("b://1", "both://1", "file:///etc/{name}"),
        c=holding("c://1", "a://1"),
        ungranted=["c"],
    )

    async def scenario(catalogue):
        view = world.view()
        assert await place(catalogue, view, "b://1") == ("b", "b://1")
        uris = await names(catalogue, view, "resources/list", "uri")
        uris += await names(catalogue, view, "resources/templates/list", "uriTemplate")
        async with world.worker() as other:
            assert {uri: await place(other, view, uri) for uri in uris} == {
                "a://1": ("a", "a://1"),
                "countersign:a:both://1": ("a", "both://1"),
                "countersign:a:countersign:b:b://1": ("a", "countersign:b:b://1"),
                "b://1": ("b", "b://1"),
                "countersign:b:both://1": ("b", "both://1"),
                "a://t/{id}": ("a", "a://t/{id}"),
                "countersign:a:file:///{+path}": ("a", "file:///{+path}"),
                "countersign:b:file:///etc/{name}": ("b", "file:///etc/{name}"),
            }
            assert await place(other, view, "a://t/7") == ("a", "a://t/7")
            assert await place(other, view, "file:///tmp/x") == ("a", "file:///tmp/x")
        for uri in ("both://1", "file:///etc/x"):
            with pytest.raises(RpcError, match="countersign:a:URI or countersign:b:URI"):
                await place(catalogue, view, uri)
        for uri in ("c://1", "countersign:c:c://1", "none://1", "nul\0", "\ud800", "x" * 10_000):
            with pytest.raises(RpcError) as error:
                await place(catalogue, view, uri)
            assert error.value.code == RESOURCE_NOT_FOUND

        mounted = world.view("a")
        assert (await names(catalogue, mounted, "resources/list", "uri"))[1:] == [
            "both://1",
            "countersign:b:b://1",
        ]
        assert await place(catalogue, mounted, "countersign:b:b://1") == ("a", "countersign:b:b://1")

        narrow = world.view(scopes=["tool:b__*", "tool:a__x"])
        assert await names(catalogue, narrow, "resources/list", "uri") == ["b://1", "both://1"]
        assert await place(catalogue, narrow, "both://1") == ("b", "both://1")
        with pytest.raises(Refusal, match="lacks"):
            await place(catalogue, narrow, "countersign:a:a://1")

    world.run(scenario)


def test_a_dead_backends_uri_goes_to_no_other(tenant):
    world = World(tenant, a=holding("a://1"), b=holding("{anything}"), c=holding())

    async def scenario(catalogue):
        await names(catalogue, world.view(), "resources/list", "uri")
        world.links["a"].trouble = BackendFault(Code.UPSTREAM_UNREACHABLE, "It is down.")
        async with world.worker() as other:
            assert await place(other, world.view(), "a://1") == ("a", "a://1")
            with pytest.raises(RpcError, match="no list came from a"):
                await place(other, world.view(scopes=["tool:a__*", "tool:c__*"]), "a://2")

    world.run(scenario)


def test_links_in_results_can_be_read_on_any_worker(tenant):
    world = World(tenant, a=holding(), b=holding())
    blocks = [{"type": "resource_link", "uri": "x://1"}, {"type": "resource", "resource": {"uri": "x://2"}}]
    results = [
        {"content": [*blocks, 3, {"uri": 3}, {"uri": "nul\0"}, {"resource": []}]},
        {"messages": [{"role": "user", "content": {"type": "resource_link", "uri": "x://3"}}]},
        {"content": "text"},
    ]

    async def scenario(catalogue):
        for result in results:
            await catalogue.note_links(world.view(), world.snapshot.backends["b"], result)
        async with world.worker() as other:
            for uri in ("x://1", "x://2", "x://3"):
                assert await place(other, world.view(), uri) == ("b", uri)

    world.run(scenario)
    assert "x://" not in str(list(ResourceAddress.unscoped.values()))


def test_old_and_surplus_addresses_are_forgotten(tenant, monkeypatch):
    monkeypatch.setattr(addresses, "MAX_ADDRESSES_OF_A_BACKEND", 2)
    a, b = (backend.id for backend in World(tenant, a=None, b=None).snapshot.backends.values())
    for backend, uri, days in [(a, "1", 3), (a, "2", 2), (a, "3", 1), (b, "4", 8), (b, "5", 6)]:
        seen_at = timezone.now() - timedelta(days)
        ResourceAddress.unscoped.create(backend_id=backend, mark=uri, seen_at=seen_at)
    addresses.forget_old()
    assert sorted(ResourceAddress.unscoped.values_list("mark", flat=True)) == ["2", "3", "5"]
