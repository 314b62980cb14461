"""Links to servers built on the official SDK."""

import asyncio
import json
from uuid import uuid4

import pytest

from gateway.mcp.tables import BackendHealth, BackendSession
from gateway.mcp.upstream.links import POLLING, Errand
from gateway.mcp.wire import LEGACY, MODERN
from tests.gateway.mcp.upstream.rig import Ear, Rig, tool_call, until, worker
from tests.support.mcp_fixture import Fixture

pytestmark = pytest.mark.django_db(transaction=True)

WATCHED = "test://watched-resource"
ANSWERS = {
    "elicitation": {"result": {"action": "accept", "content": {"username": "u"}}},
    "sampling": {
        "result": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hello."}}
    },
}


@pytest.fixture(scope="module", params=["legacy", "modern"])
def fixture(request):
    with Fixture(request.param) as running:
        yield running


@pytest.fixture
def rig(tenant, fixture):
    return Rig(tenant, fixture.url)


def test_a_call_relays_progress_logs_and_questions_for_either_kind_of_client(rig, fixture):
    async def use(links, view):
        link = await links.link(view, rig.backend)
        assert link.offer.version == (MODERN if fixture.eras == "modern" else LEGACY[0])
        assert (link.offer.info["name"], link.offer.instructions) == ("fixture", "Call echo first.")
        ear = Ear(**ANSWERS)
        assert await rig.say(links, view, "echo", {"text": "grüß"}) == "grüß"
        assert await rig.say(links, view, "slow", {"seconds": 0}, ear, _meta={"progressToken": 7}) == "done"
        assert [(each["progressToken"], each["progress"]) for each in ear.of("progress")] == [
            (7, 1),
            (7, 2),
            (7, 3),
        ]
        await rig.say(links, view, "log", {}, ear)
        assert [each["level"] for each in ear.of("message")] == ["debug", "info", "warning", "error"]
        assert await rig.say(links, view, "interview", {}, ear) == "Hello."
        assert [each["method"] for each in ear.asked] == ["elicitation/create", "sampling/createMessage"]
        errand = tool_call("locate", {"region": "north"})
        errand.mirrored = {"Mcp-Param-Region": "north"}
        assert b"north" in (await link.send(view, errand)).text
        missing = await link.send(view, Errand("resources/read", {"uri": "test://größe"}))
        assert missing.is_error
        assert json.loads(missing.text)["message"] == "There is no such resource."
        refusing = Ear(elicitation={"error": {"code": -1, "message": "No."}})
        assert (await rig.call(links, view, "interview", {}, refusing))["message"] == "No."
        if fixture.eras == "legacy":
            assert "content" in await rig.call(links, view, "test_reconnection", {}, ear)
            assert ear.of(POLLING) == [{}]

    async def main():
        async with worker() as links:
            await asyncio.gather(use(links, rig.view()), use(links, rig.view(None, log_level="debug")))

    asyncio.run(main())
    health = BackendHealth.unscoped.get()
    assert (health.problem, health.protocol == MODERN) == ("", fixture.eras == "modern")
    assert BackendSession.unscoped.count() == (2 if fixture.eras == "legacy" else 0)


def test_cancelling_a_call_stops_its_tool(rig, fixture):
    async def main():
        async with worker() as links:
            view, ear, key = rig.view(), Ear(), uuid4().hex
            errand = tool_call("wait_for_cancel", {"key": key}, ear, _meta={"progressToken": "p"})
            call = asyncio.create_task((await links.link(view, rig.backend)).send(view, errand))
            await ear.hears("progress")
            call.cancel()
            await until(lambda: fixture.counts().get(f"cancelled:{key}"))
            assert errand.may_have_run

    asyncio.run(main())


def test_every_listener_hears_of_changes_on_whichever_worker(rig):
    async def main():
        async with worker() as one, worker() as other:
            legacy, modern = rig.view(), rig.view(None)
            assert not (
                await (await one.link(legacy, rig.backend)).subscribe(legacy, WATCHED, wanted=True)
            ).is_error
            async with (
                rig.listening(other, legacy, [WATCHED]) as in_session,
                rig.listening(one, modern) as first,
                rig.listening(one, modern, [WATCHED]) as second,
                rig.listening(other, modern, [WATCHED]) as elsewhere,
            ):
                await rig.say(one, legacy, "update_resource", {"uri": WATCHED})
                await rig.say(one, legacy, "change_lists", {"name": "extra", "present": False})
                for ear in (in_session, first, second, elsewhere):
                    assert await ear.hears("notifications/tools/list_changed") == [{}]
                for ear in (in_session, second, elsewhere):
                    assert await ear.hears("notifications/resources/updated") == [{"uri": WATCHED}]

    asyncio.run(main())
