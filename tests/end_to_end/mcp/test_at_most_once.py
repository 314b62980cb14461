"""The gateway never repeats a tool call that may have run. The backend's own counter is the judge."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest
from aiohttp import web

from tests.end_to_end.conftest import Cluster
from tests.support.mcp_client import McpClient, text_of
from tests.support.mcp_scripted import Scripted, says
from tests.support.processes import eventually
from tests.support.server import Install
from tests.support.services import Redis
from tests.support.tenants import Operator, Tenant

DUPLICATES = 50
WAYS = ("id", "key", "arguments")


class Till:
    """A backend whose tool "pay" answers once it is released."""

    def __init__(self, backend):
        self.backend, self.release, self.answered = backend, threading.Event(), threading.Event()
        backend.add("pay", self._pay)

    @property
    def runs(self):
        return self.backend.calls["pay"]

    async def _pay(self, call):
        number = self.runs
        await call.wait(self.release)
        await call.send(id=call.id, result=says(f"payment {number}"))
        self.answered.set()
        return call.stream


def set_up(new_tenant, backend, way, **settings):
    """A till, its tenant, and a function that makes the same call again in one of the three ways."""
    till = Till(backend)
    consequential = ["pay"] if way == "arguments" else []
    tenant = new_tenant([backend.config("till", consequential=consequential, **settings)])
    client = tenant.client(
        "till", "legacy" if way == "id" else "modern", headers={"X-Countersign-Session": "s"}
    )
    options = {"id": {"request_id": 7}, "key": {"headers": {"Idempotency-Key": "k"}}, "arguments": {}}[way]

    def pay(server=None, amount=10):
        own = client
        if server is not None:
            own = McpClient(tenant.mcp_urls("till")[server], client.key, client.era, headers=client.headers)
            own.session = client.session
        return own.try_call("pay", {"amount": amount}, **options)

    pay.client = client
    return till, tenant, pay


def outcomes_of(replies):
    return Counter(text_of(reply.result) if reply.status == 200 else reply.status for reply in replies)


@pytest.mark.parametrize("way", WAYS)
def test_duplicates_over_two_workers_run_once(cluster, scripted, way):
    till, tenant, pay = set_up(cluster.new_tenant, scripted(), way)
    with ThreadPoolExecutor(DUPLICATES) as pool:
        racing = [pool.submit(pay) for _ in range(DUPLICATES)]
        eventually(lambda: sum(each.done() for each in racing) == DUPLICATES - 1)
        till.release.set()
        assert outcomes_of(each.result() for each in racing) == {"payment 1": 1, 409: DUPLICATES - 1}
        later = list(pool.map(lambda _: pay(), range(DUPLICATES)))
    assert (outcomes_of(later), till.runs) == ({"payment 1": DUPLICATES}, 1)
    assert {reply.headers["idempotent-replayed"] for reply in later} == {"true"}
    evidence = tenant.agent().evidence("s")
    assert (evidence.receipt.tool_calls.allowed, evidence.receipt.complete) == (1, True)
    repeats = evidence.of_type("tool.repeated")
    assert Counter("error" in event for event in repeats) == {True: DUPLICATES - 1, False: DUPLICATES}
    assert {event["repeats"] for event in repeats} == {evidence.finished["call"]}


def test_duplicates_in_sessions_of_their_own_run_once(cluster, scripted):
    """No session's lock keeps these apart."""
    shop = scripted("modern")
    client = cluster.new_tenant({"shop": shop}).client("shop", "modern")
    with ThreadPoolExecutor(20) as pool:
        calls = [({"n": n // 10}, {"Idempotency-Key": str(n // 10)}) for n in range(200)]
        replies = list(pool.map(lambda call: client.try_call("echo", call[0], headers=call[1]), calls))
    assert {reply.status for reply in replies} <= {200, 409}
    assert shop.calls["echo"] == 20


@pytest.fixture(scope="module")
def mortal(tmp_path_factory, postgres, redis_server):
    """Two workers whose leases are short, so that a killed one's calls are soon settled."""
    settings = {"DATABASE_URL": postgres.new_database(), "COUNTERSIGN_LEASE_SECONDS": "3"}
    with (
        Redis() as redis,
        Install(tmp_path_factory.mktemp("mortal"), REDIS_URL=redis.url(), **settings) as install,
    ):
        yield Cluster(install)


@pytest.mark.parametrize("way", ["id", *(pytest.param(way, marks=pytest.mark.slow) for way in WAYS[1:])])
@pytest.mark.parametrize("moment", ["unclaimed", "before", "during", "answered", "after"])
def test_a_killed_worker_never_makes_a_second_run(mortal, scripted, way, moment):
    """`before`: claimed, and not yet taken by the backend. `answered`: run, and not yet recorded."""
    backend, reached = scripted(), threading.Event()
    till, tenant, pay = set_up(mortal.new_tenant, backend, way)
    stalled = {"unclaimed": "tools/list", "before": "tools/call"}.get(moment)

    async def stall(call):
        if call.method == stalled and not reached.is_set():
            reached.set()
            await call.wait(till.release)
            return web.Response(status=500)
        return None

    backend.intercept = stall
    with ThreadPoolExecutor(DUPLICATES + 1) as pool, closing(mortal.install.connect()) as operator:
        first = pool.submit(pay, 0)
        eventually(lambda: reached.is_set() if stalled else till.runs)
        # These are in flight, on both workers, when the first one dies.
        racing = [pool.submit(pay) for _ in range(0 if moment == "unclaimed" else DUPLICATES)]
        with operator.transaction():
            if moment == "answered":
                operator.execute("SELECT 1 FROM gateway_session FOR UPDATE")
            if moment in ("answered", "after"):
                till.release.set()
                eventually(lambda: till.answered.is_set() if moment == "answered" else first.done())
            mortal.servers[0].kill()
        till.release.set()
        for each in (first, *racing):
            with suppress(httpx.TransportError):
                assert each.result().status == 409 or text_of(each.result().result) == "payment 1"
        mortal.restart(0)
        later = outcomes_of(pool.map(lambda _: pay(), range(DUPLICATES)))

    evidence = tenant.agent().evidence("s")
    is_known = moment in ("unclaimed", "after")
    assert till.runs == (0 if moment == "before" else 1)
    assert set(later) - {409} == ({"payment 1"} if is_known else set())
    assert moment != "after" or 409 not in later
    assert evidence.finished["outcome"] == ("completed" if is_known else "uncertain")
    assert (evidence.receipt.tool_calls.allowed, evidence.receipt.complete) == (1, is_known)


@pytest.mark.parametrize("way", WAYS)
def test_a_call_outlives_its_clients_disconnect(new_tenant, scripted, way):
    till, _, pay = set_up(new_tenant, scripted(), way)
    client = pay.client
    client.call("echo")
    client.http.timeout = 0.5
    with pytest.raises(httpx.ReadTimeout):
        pay()
    client.http.timeout = 60
    eventually(lambda: till.runs)
    assert pay().status == 409
    till.release.set()
    eventually(lambda: pay().status == 200)
    assert (text_of(pay().result), till.runs) == ("payment 1", 1)
    assert not till.backend.of("notifications/cancelled")


def test_a_retry_with_other_arguments_or_from_another_principal_conflicts(new_tenant, scripted):
    shop = scripted()
    shop.add("other")
    tenant, key = new_tenant({"shop": shop}), {"Idempotency-Key": "k"}
    client = tenant.client("shop")
    first = client.call("echo", {"a": 1, "b": 10}, request_id=1, headers=key)
    conflicts = [
        client.try_call("echo", {"a": 2}, request_id=1),
        client.try_call("other", {"a": 1, "b": 10}, request_id=1),
        client.try_call("echo", {"a": 2}, request_id=2, headers=key),
        tenant.client("shop", agent="other-bot").try_call("echo", {"a": 1, "b": 10}, headers=key),
        tenant.client("shop", subject="someone").try_call("echo", {"a": 1, "b": 10}, headers=key),
    ]
    assert {(reply.status, reply.error["data"]["code"]) for reply in conflicts} == {(409, "retry_mismatch")}
    assert tenant.client().call("shop__echo", {"b": 10.0, "a": 1}, headers=key) == first
    assert shop.calls.total() == 1
    # Another tenant's keys, another session's ids, and "1" beside 1 are all their own.
    new_tenant({"shop": shop}).client("shop").call("echo", {"a": 3}, headers=key)
    tenant.client("shop").call("echo", {"a": 3}, request_id=1)
    client.call("echo", {"a": 3}, request_id="1")
    assert shop.calls.total() == 4


def test_an_ordinary_tool_may_be_called_alike_again(new_tenant, scripted):
    shop = scripted()
    client = new_tenant([shop.config("shop", consequential=["pay*"])]).client("shop", "modern")
    for _ in range(2):
        client.call("echo", request_id=1)
    assert shop.calls["echo"] == 2


def test_the_window_is_for_one_principal_and_ends(new_tenant, scripted, install):
    till, tenant, pay = set_up(new_tenant, scripted(), "arguments", retry_window_seconds=2)
    till.release.set()
    other = tenant.client("till", subject="someone")
    assert [text_of(each.result) for each in (pay(), pay(), pay(amount=11))] == ["payment 1"] * 2 + [
        "payment 2"
    ]
    assert text_of(other.call("pay", {"amount": 10})) == "payment 3"
    eventually(lambda: text_of(pay().result) == "payment 4")


def test_a_claim_lasts_a_day_past_closing_a_new_policy_and_erasure(new_tenant, scripted, install):
    till, tenant, pay = set_up(new_tenant, scripted(), "key")
    till.release.set()
    session = pay().headers["x-countersign-session-id"]
    tenant.agent().close("s").raise_for_status()
    tenant.add("policies", name="none", kind="tools", deny=["*"])
    till.backend.stop()
    assert text_of(pay().result) == "payment 1"
    ((seconds_left, outcome),) = install.sql(
        f"SELECT expires_at - unixepoch(), outcome FROM gateway_claim WHERE session = '{session}'"
    )
    assert 86_000 < seconds_left <= 86_401
    assert b"payment" not in outcome
    install.sql(f"UPDATE gateway_session SET secret = x'' WHERE id = '{session}'")
    assert (pay().status, "no longer kept" in pay().error["message"]) == (409, True)


def test_a_denied_call_leaves_no_claim(new_tenant, scripted):
    till, tenant, pay = set_up(new_tenant, scripted(), "id")
    till.release.set()
    tenant.add("policies", name="none", kind="tools", deny=["*"])
    assert pay().denial == "policy_denied"
    tenant.rest.delete("policies/none/").raise_for_status()
    assert text_of(pay(amount=11).result) == "payment 1"


@pytest.mark.parametrize("fault", ["refused connection", 401, 429])
def test_a_call_that_provably_did_not_run_is_released_and_refunded(new_tenant, fault):
    with Scripted("modern") as backend:
        till, tenant, pay = set_up(new_tenant, backend, "key")
        tenant.add("policies", name="cap", kind="budget", per="agent", max_tool_calls=2)
        tenant.client("till", "modern").call("echo")
        if fault == "refused connection":
            backend.stop()
        backend.intercept = lambda call: web.Response(status=fault) if call.method == "tools/call" else None
        assert "did not run" in text_of(pay().result)
    with Scripted("modern", port=backend.port) as backend:
        Till(backend).release.set()
        eventually(lambda: pay().denial is None)
        assert (till.runs, backend.calls["pay"]) == (0, 1)
    evidence = tenant.agent().evidence("s")
    first = evidence.of_type("call.finished")[0]
    assert (first["outcome"], "charges" in first) == (
        "not_sent" if fault == "refused connection" else "failed",
        False,
    )
    assert evidence.receipt.complete


@pytest.mark.parametrize("fault", [lambda call: call.drop(), lambda call: web.Response(status=502)])
def test_a_call_that_may_have_run_keeps_its_claim_and_charge(new_tenant, scripted, fault):
    backend = scripted()
    _, tenant, pay = set_up(new_tenant, backend, "id")
    backend.add("pay", lambda call: fault(call) or web.Response())
    tenant.add("policies", name="cap", kind="budget", per="agent", max_tool_calls=2)
    assert "may have run" in text_of(pay().result)
    assert (pay().status, pay().error["data"]["code"], backend.calls["pay"]) == (409, "outcome_unknown", 1)
    evidence = tenant.agent().evidence("s")
    assert (list(evidence.finished["charges"].values()), evidence.receipt.complete) == ([1], False)


def test_a_call_cut_by_a_shutdown_invites_a_retry_only_if_that_would_be_recognised(tmp_path, scripted):
    till = Till(scripted("modern"))
    with Install(tmp_path, COUNTERSIGN_DRAIN_SECONDS="0") as install, ThreadPoolExecutor() as pool:
        operator, server = Operator(install), install.serve()
        client = Tenant(operator, [server], {"till": till.backend}).client("till", "modern")
        running = [
            pool.submit(client.try_call, "pay", headers=each) for each in ({}, {"Idempotency-Key": "k"})
        ]
        eventually(lambda: till.runs == 2)
        server.process.terminate()
        bare, keyed = (each.result() for each in running)
        assert (bare.status, "may have run" in bare.error["message"], keyed.status) == (409, True, 503)
        assert install.sql("SELECT complete FROM gateway_receipt") == [(False,)] * 2


def test_an_answer_that_has_come_survives_a_cancellation(new_tenant, scripted):
    """Masking it takes long enough for the cancellation to arrive meanwhile."""
    answered = threading.Event()

    async def pay(call):
        await call.send(id=call.id, result=says("paid a@example.com " * 40_000))
        answered.set()
        return call.stream

    shop = scripted()
    shop.add("pay", pay)
    guardrail = {"name": "mail", "kind": "guardrail", "detectors": ["email"], "action": "mask"}
    client = new_tenant({"shop": shop}, policies=[guardrail]).client("shop")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.try_call, "pay", request_id="p")
        assert answered.wait(30)
        # Each round trip lets the gateway read more of the answer, which is already in its socket.
        for _ in range(20):
            client.request("ping")
        client.notify("notifications/cancelled", requestId="p")
        assert first.result().denial in ("cancelled", None)
    assert text_of(client.call("pay", request_id="p")).startswith("paid [redacted:email]")
    assert shop.calls["pay"] == 1


@pytest.mark.slow
def test_without_its_database_no_call_leaves_and_no_answer_is_lost(tmp_path, scripted):
    till, key = Till(scripted("modern")), {"Idempotency-Key": "k"}
    with Install(tmp_path) as install, ThreadPoolExecutor() as pool:
        operator, server = Operator(install), install.serve()
        client = Tenant(operator, [server], {"till": till.backend}).client("till", "modern")
        running = [pool.submit(client.try_call, "pay", headers=each) for each in ({}, key)]
        eventually(lambda: till.runs == 2)
        with closing(install.connect()) as database:
            database.execute("BEGIN IMMEDIATE")
            till.release.set()
            running.append(pool.submit(client.try_call, "pay"))
            assert [each.result().error["code"] for each in running] == [409, 503, 503]
        eventually(lambda: client.try_call("pay", headers=key).status == 200)
        assert text_of(client.call("pay", headers=key)).startswith("payment")
        eventually(lambda: not install.sql("SELECT id FROM gateway_opencall"))
        assert till.runs == 2
