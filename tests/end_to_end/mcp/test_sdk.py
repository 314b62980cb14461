"""The official SDK's client sees through the gateway what it sees directly, in every pair of eras."""

import asyncio
import secrets
from functools import cache

import pytest

from tests.support.mcp_client import ERAS, text_of
from tests.support.mcp_user import ROOT, observe, until

WATCHED = "test://watched-resource"
LISTS = ("tools", "prompts", "resources")


async def tools(user, fixture):
    calls = {
        "echo": {"text": "naïve\n請求書"},
        "add": {"a": 2, "b": 3},
        "locate": {"region": " Zürich"},
        "json_schema_2020_12_tool": {"address": {"city": "Bern"}},
        "test_multiple_content_types": None,
        "test_audio_content": None,
        "test_error_handling": None,
        "test_reconnection": None,
    }
    listed = await user.listed("tools")
    results = {name: await user.call(name, arguments) for name, arguments in calls.items()}
    assert [name for name, result in results.items() if result["isError"]] == ["test_error_handling"]
    return listed, results


async def resources(user, fixture):
    listed, templates = await user.listed("resources"), await user.listed("resource_templates")
    assert len(listed) == 3, "The fixture's pages hold two."
    uris = [*(each["uri"] for each in listed.values()), "test://template/7/data"]
    missing = await user.error_code(user.read("test://missing"))
    return listed, templates, [await user.read(uri) for uri in uris], missing


async def prompts(user, fixture):
    listed = await user.listed("prompts")
    assert len(listed) == 4, "The fixture's pages hold two."
    return [
        listed,
        await user.prompt("test_prompt_with_arguments", {"arg1": "this", "arg2": "that"}),
        await user.prompt("test_prompt_with_image"),
        await user.error_code(user.prompt("missing")),
    ]


async def completion(user, fixture):
    return [
        await user.complete("arg1", "th", prompt="test_prompt_with_arguments"),
        await user.complete("id", "7", template="test://template/{id}/data"),
    ]


async def progress(user, fixture):
    """Two calls at once, each of which gets its own."""
    calls = [user.call_with_progress("slow", {"steps": steps, "seconds": 0.01}) for steps in (2, 3)]
    outcomes = await asyncio.gather(*calls)
    await until(lambda: [len(steps) for _, steps in outcomes] == [2, 3])
    return outcomes


async def logging(user, fixture):
    await user.ask_for_logs()
    await user.call("log")
    await until(lambda: any(notice["level"] == "error" for notice in user.notices("message")))
    return user.notices("message")


async def cancellation(user, fixture):
    key, running = secrets.token_hex(4), asyncio.Event()

    async def on_progress(*_):
        running.set()

    call = asyncio.create_task(user.call("wait_for_cancel", {"key": key}, progress_callback=on_progress))
    await asyncio.wait([call, asyncio.create_task(running.wait())], return_when=asyncio.FIRST_COMPLETED)
    assert not call.done(), call.result()
    assert f"cancelled:{key}" not in fixture.counts()
    call.cancel()
    await until(lambda: f"cancelled:{key}" in fixture.counts())
    return await user.call("echo", {"text": "still here"})


async def list_changes(user, fixture):
    async def change(present):
        user.heard.clear()
        await user.provoke(
            lambda: user.call("change_lists", {"name": "extra", "present": present}),
            lambda: all(user.notices(f"{kind}/list_changed") for kind in LISTS),
        )
        return ["extra" in await user.listed(kind) for kind in LISTS]

    for kind in LISTS:
        await user.listed(kind)
    async with user.watching():
        try:
            assert await change(True) == [True] * 3
            return await user.call("extra")
        finally:
            await change(False)


async def subscriptions(user, fixture):
    async def update():
        for uri in ("test://static-text", WATCHED):
            await user.call("update_resource", {"uri": uri})

    async with user.watching(WATCHED):
        await user.provoke(update, lambda: user.notices("resources/updated"))
    return {notice["uri"] for notice in user.notices("resources/updated")}


async def questions(user, fixture):
    """Elicitation, sampling, roots, and a call that asks twice."""
    results = [
        await user.call("test_elicitation_sep1330_enums"),
        await user.call("test_sampling", {"prompt": "the weather"}),
        await user.call("interview"),
        await user.call("list_roots"),
    ]
    assert len(user.asked) == 4, results
    assert text_of(results[-1]) == ROOT
    return results, user.asked


EXPERIENCES = [
    tools,
    resources,
    prompts,
    completion,
    progress,
    logging,
    cancellation,
    list_changes,
    subscriptions,
    questions,
]


@pytest.fixture(scope="module")
def directly(fixture_server):
    @cache
    def seen(experience, era):
        fixture = fixture_server(era)
        return observe(lambda user: experience(user, fixture), era, fixture.url)

    return seen


@pytest.fixture(scope="module")
def tenant_for(request, new_tenant, fixture_server):
    @cache
    def tenant(backend_era, is_clustered):
        make = request.getfixturevalue("cluster").new_tenant if is_clustered else new_tenant
        return make({"fixture": fixture_server(backend_era)})

    return tenant


@pytest.mark.parametrize("experience", EXPERIENCES)
@pytest.mark.parametrize("backend_era", ERAS, ids="{}_backend".format)
@pytest.mark.parametrize("era", ERAS, ids="{}_client".format)
@pytest.mark.parametrize("route", ["one_backend", "all_backends", "two_workers"])
def test_the_gateway_changes_nothing(
    directly, tenant_for, fixture_server, route, era, backend_era, experience
):
    expected = directly(experience, era)
    tenant, fixture = tenant_for(backend_era, route == "two_workers"), fixture_server(backend_era)
    backend, prefix = (None, "fixture__") if route == "all_backends" else ("fixture", "")
    seen = observe(
        lambda user: experience(user, fixture), era, tenant.mcp_urls(backend), tenant.key(), prefix
    )
    assert seen == expected
