"""Suspensions, stops and deletions, on two workers: what one saves, the other obeys."""

import re
import threading

import httpx
import pytest

from tests.end_to_end.identity.support import ACCESS_TOKEN, GRANT
from tests.support.approvals import APPROVER, sign_in
from tests.support.mcp_client import ERAS
from tests.support.mcp_scripted import says
from tests.support.operators import operator_link
from tests.support.processes import eventually
from tests.support.provider import PROVIDER_KEY, chunk
from tests.support.server import PRICE

HELD = {"name": "held", "kind": "approval", "tools": ["shop__refund"], "approvers": [APPROVER]}
WATCHED = {"arguments": {}, "_meta": {"progressToken": "p"}}
SESSION = {"X-Countersign-Session": "job"}


@pytest.fixture
def shop(scripted):
    shop, release = scripted("modern"), threading.Event()

    async def slow(call):
        await call.notify("notifications/progress", progressToken=call.meta["progressToken"], progress=1)
        await call.wait(release)
        return says("done")

    shop.add("slow", slow)
    shop.add("refund")
    yield shop
    release.set()


@pytest.fixture
def tenant(cluster, provider, shop):
    return cluster.new_tenant(
        [
            {"name": "provider", "kind": "openai", "url": provider.url, "api_key_env": "PROVIDER_KEY"},
            shop.config("shop"),
        ],
        models=[{"name": "m", "targets": [{"backend": "provider"}], "price": PRICE}],
        policies=[HELD],
    )


def far_agent(tenant, name="bot"):
    """On the worker that REST calls do not reach."""
    return tenant.servers[1].agent(tenant.key(name), tenant.slug)


def endless(reply):
    reply.start_stream()
    reply.send(chunk("Hello", role="assistant"))
    reply.wait_for_hangup()


def running_tools(tenant):
    """A running call and a parked one, in each era."""
    clients = [tenant.client("shop", era, headers=SESSION) for era in ERAS]
    calls = [
        each.open("tools/call", WATCHED | {"name": tool}) for each in clients for tool in ("slow", "refund")
    ]
    for call in calls:
        assert next(call)["method"] == "notifications/progress"
    return clients, calls


def exchange(agent, **more):
    form = {"grant_type": f"{GRANT}token-exchange", "subject_token_type": ACCESS_TOKEN}
    return agent.http.post("/v1/token", data=form | {"subject_token": agent.key} | more)


def on_every_route(agent, clients):
    replies = [agent.chat(session="job"), agent.http.post("/v1/tools/check", json={"tool": "search"})]
    replies += [agent.http.get("/v1/models"), agent.http.get("/v1/budgets"), exchange(agent)]
    for client in clients:
        replies += [client.try_call("echo").response, client.request("tools/list").response]
    return {(reply.status_code, reply.headers.get("x-countersign-error")) for reply in replies}


@pytest.mark.parametrize(("who", "code"), [("bot", "agent_suspended"), (None, "tenant_suspended")])
def test_a_suspension_cuts_and_refuses_on_every_route_until_it_is_lifted(tenant, provider, shop, who, code):
    agent, other = far_agent(tenant), far_agent(tenant, "other-bot")
    token = tenant.servers[1].agent(exchange(agent).json()["access_token"], tenant.slug)
    lent = exchange(other, actor_token=agent.key, actor_token_type=ACCESS_TOKEN).json()["access_token"]
    acting = tenant.servers[1].agent(lent, tenant.slug)
    addressed = {"token": exchange(agent, audience="provider").json()["access_token"]}

    def is_active():
        as_backend = {"Authorization": f"Bearer {PROVIDER_KEY}"}
        return agent.http.post("/v1/introspect", data=addressed, headers=as_backend).json()["active"]

    clients, calls = running_tools(tenant)
    streams, leaving = [client.listen() for client in clients], tenant.client("shop")
    provider.will(endless, endless)
    with agent.open_stream(session="job") as stream, acting.open_stream() as delegated:
        suspension = tenant.add("suspensions", agent=who)
        assert on_every_route(agent, clients) == {(403, code)}
        assert (acting.chat().status_code, exchange(acting).status_code) == (403, 403)
        assert code in stream.read().decode()
        assert code in delegated.read().decode()
    assert {call.finish().error["data"]["code"] for call in calls} == {code}
    assert [each.finish().status for each in streams] == [200, 200]
    assert [client.listen().finish().status for client in clients] == [403, 403]
    assert (token.chat().status_code, exchange(agent).json()["error"]) == (403, "unauthorized_client")
    assert (len(provider.received), shop.calls["echo"], shop.calls["refund"]) == (2, 0, 0)
    assert other.chat().status_code == (200 if who else 403)
    assert not is_active()

    assert leaving.delete().status == 200
    evidence = agent.evidence("job")
    assert [event["error"]["code"] for event in evidence.of_type("call.finished")] == [code] * 3
    assert {event["kind"] for event in evidence.of_type("call.refused")} == {"model", "tools/call", "mcp"}

    assert tenant.rest.delete(f"suspensions/{suspension['id']}/").status_code == 204
    assert on_every_route(agent, clients) == {(200, None)}
    assert token.chat().status_code == 200
    assert is_active()


def test_a_stop_cuts_one_sessions_calls_and_refuses_its_name(cluster, tenant, provider, shop):
    agent = far_agent(tenant)
    clients, calls = running_tools(tenant)
    provider.will(endless, endless)
    with agent.open_stream(session="job") as stream, agent.open_stream(session="spared") as spared:
        session = stream.headers["x-countersign-session-id"]
        cluster.operator.run(
            "shell",
            "-c",
            "from gateway.journal.closing import Session, stop_session\n"
            f"stop_session(Session.unscoped.get(id='{session}'))",
        )
        refused = agent.chat(session="job")
        assert "session_stopped" in stream.read().decode()
        assert {call.finish().denial for call in calls} == {"session_stopped"}
        assert tenant.rest.get(f"sessions/{spared.headers['x-countersign-session-id']}/").json()[
            "running_calls"
        ]
    assert (refused.status_code, refused.headers["x-countersign-error"]) == (403, "session_stopped")
    assert agent.evidence(refused).receipt.previous_session == session
    approvals = tenant.rest.get("approvals/").json()["results"]
    denials = {each.try_call(tool, {"new": 1}).denial for each in clients for tool in ("echo", "refund")}
    assert (denials, shop.calls["echo"]) == ({"session_stopped"}, 0)
    assert len(tenant.rest.get("approvals/").json()["results"]) == len(approvals)

    evidence = agent.evidence("job")
    assert (evidence.receipt.session, evidence.receipt.stop_reason) == (session, "stopped")
    assert [event["error"]["code"] for event in evidence.of_type("call.finished")] == ["session_stopped"] * 3
    assert far_agent(tenant, "other-bot").chat(session="job").status_code == 200


def test_a_deleted_tenants_calls_end_and_its_keys_answer_as_unknown(cluster, tenant, provider):
    agent, http = (
        far_agent(tenant),
        httpx.Client(base_url=tenant.servers[0].origin, trust_env=False, timeout=60),
    )
    sign_in(http, operator_link(tenant))
    ((pk,),) = cluster.install.sql(f"SELECT id FROM tenants_tenant WHERE slug = '{tenant.slug}'")
    url = f"/admin/tenants/tenant/{pk}/delete/"
    token = re.search(r'name="csrfmiddlewaretoken" value="(.*?)"', http.get(url).text)[1]
    clients, calls = running_tools(tenant)
    provider.will(endless)
    with agent.open_stream(session="job") as stream:
        assert http.post(url, data={"slug": tenant.slug, "csrfmiddlewaretoken": token}).status_code == 302
        assert "tenant_suspended" in stream.read().decode()
    assert all(call.finish().error for call in calls)

    def is_erased():
        assert agent.chat().json() == tenant.servers[1].agent(agent.key, "no-such-tenant").chat().json()
        assert clients[0].try_call("echo").status == 401
        assert agent.http.get("/.well-known/receipt-keys.json").status_code == 404
        cluster.operator.run(
            "shell",
            "-c",
            "from controlplane.deletion import tasks\ntasks.GRACE *= 0\ntasks.erase_deleted_tenants()",
        )
        return not cluster.install.sql(f"SELECT 1 FROM tenants_tenant WHERE id = {pk}")

    eventually(is_erased)
    assert is_erased()
    assert not cluster.install.sql(f"SELECT 1 FROM gateway_session WHERE tenant_id = {pk}")
