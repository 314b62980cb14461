"""Live pages' sockets, on the real application, with the feed in the test's own database."""

import asyncio
from unittest.mock import Mock

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from channels.testing import WebsocketCommunicator

from controlplane.asgi import application
from controlplane.live import consumer, hub
from gateway import threads
from tenants.models import Member
from tests.support.journal import Recorder

LIST = "/tenants/acme/live/"


@pytest.fixture(autouse=True)
def reads(monkeypatch):
    """Quickens the clocks, and keeps queries on the thread that has the test's transaction."""
    monkeypatch.setattr(threads, "run", lambda work, *arguments: sync_to_async(work)(*arguments))
    monkeypatch.setattr("channels.consumer.aclose_old_connections", lambda: asyncio.sleep(0))
    monkeypatch.setattr("channels.generic.websocket.aclose_old_connections", lambda: asyncio.sleep(0))
    monkeypatch.setattr(hub, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(consumer, "QUIET_SECONDS", 0)
    monkeypatch.setattr(hub, "_moved_after", reads := Mock(wraps=hub._moved_after))
    return reads


async def connect(client, path=LIST, origin="http://localhost:8484"):
    """None if it is refused."""
    headers = {
        "host": "localhost:8484",
        "origin": origin,
        "cookie": client.cookies.output(attrs=[], header=""),
    }
    socket = WebsocketCommunicator(application, path, [(k.encode(), v.encode()) for k, v in headers.items()])
    if (await socket.connect(30))[0]:
        return socket
    await socket.disconnect(timeout=30)
    return None


def test_each_socket_hears_only_of_what_its_person_may_see(acme, owner, outsider, signed_in, recorder, reads):
    member, personal = signed_in("member"), Recorder(acme, subject="member@example.com")
    chat = recorder.call("chat")

    async def two_ticks():
        wanted = reads.call_count + 3
        while reads.call_count < wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    @async_to_sync
    async def listen():
        one = f"/tenants/acme/sessions/{chat.id}/live/"
        assert await connect(member, one) is None
        sockets = {
            "owner": await connect(owner),
            "member": await connect(member),
            "chat": await connect(owner, one),
            "rival": await connect(outsider, "/tenants/rival/live/"),
        }

        async def hearers():
            await two_ticks()
            heard = {name for name, socket in sockets.items() if not socket.output_queue.empty()}
            for socket in sockets.values():
                while not socket.output_queue.empty():
                    assert await socket.receive_from() == "moved"
            return heard

        await hearers()
        for caller, name, expected in [
            (recorder, "another", {"owner"}),
            (recorder, "chat", {"owner", "chat"}),
            (personal, "chat", {"owner", "member"}),
        ]:
            await sync_to_async(caller.call)(name)
            assert await hearers() == expected
        assert len([task for task in asyncio.all_tasks() if "_follow" in repr(task.get_coro())]) == 1
        for socket in sockets.values():
            await socket.disconnect(timeout=30)
        await asyncio.sleep(0.03)
        idle = reads.call_count
        await asyncio.sleep(0.05)
        assert reads.call_count == idle

    listen()


def test_who_is_refused_and_who_is_dropped(client, owner, outsider, signed_in, monkeypatch):
    admin, auditor = signed_in("admin"), signed_in("auditor")
    monkeypatch.setattr(consumer, "RECHECK_SECONDS", 0.05)
    monkeypatch.setattr(hub, "MAX_SOCKETS_PER_PERSON", 1)
    monkeypatch.setattr(hub, "MAX_SOCKETS", 2)

    @async_to_sync
    async def listen():
        assert [await connect(client), await connect(outsider), await connect(owner, "/else/")] == [None] * 3
        for origin in ("http://localhost:9999", "https://example.com", "null", ""):
            assert await connect(owner, origin=origin) is None
        removed = await connect(admin)
        assert await connect(admin) is None
        signed_out = await connect(auditor)
        assert await connect(owner) is None

        await Member.unscoped.filter(role="admin").adelete()
        await sync_to_async(auditor.logout)()
        for socket in (removed, signed_out):
            assert (await socket.receive_output(30))["code"] == consumer.FORBIDDEN
            await socket.disconnect(timeout=30)
        talker = await connect(owner)
        await talker.send_to("hello")
        assert (await talker.receive_output(30))["type"] == "websocket.close"
        await talker.disconnect(timeout=30)

    listen()
