import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.controlplane.dashboard.reading import words
from tests.end_to_end.identity.support import AUDIENCE, IdentityProvider
from tests.support.approvals import APPROVER, REFUND, Approver, sign_in
from tests.support.mcp_client import ERAS, sdk_client, text_of

POLICY = {
    "name": "refunds",
    "kind": "approval",
    "tools": ["shop__refund"],
    "approvers": [APPROVER],
    "when": [{"argument": "amount", "above": 500}],
}
WATCHED = {"name": "refund", "arguments": REFUND, "_meta": {"progressToken": "p"}}


@pytest.fixture
def shop(scripted):
    shop = scripted("modern")
    shop.add("refund")
    return shop


def link_for(tenant):
    return tenant.operator.run("sign_in_link", "--email", APPROVER, "--url", tenant.servers[0].origin)


def desk_of(new_tenant, shop, **spec):
    tenant = new_tenant({"shop": shop}, policies=[POLICY | spec])
    tenant.add("members", email=APPROVER, role="admin")
    http = httpx.Client(base_url=tenant.servers[0].origin, timeout=60, trust_env=False, verify=False)
    sign_in(http, link_for(tenant))
    return tenant, Approver(http, tenant.slug)


@pytest.mark.parametrize("era", ERAS)
def test_the_sdks_call_waits_with_progress_and_runs_once_approved(new_tenant, shop, era):
    tenant, approver = desk_of(new_tenant, shop)

    async def call():
        parked = asyncio.Event()

        async def on_progress(*_):
            parked.set()

        async with sdk_client(tenant.mcp_urls(), tenant.key(), era) as client:
            running = asyncio.create_task(
                client.call_tool("shop__refund", REFUND, progress_callback=on_progress)
            )
            await asyncio.wait_for(parked.wait(), 30)
            assert shop.calls["refund"] == 0
            await asyncio.to_thread(approver.decide)
            return await running

    assert json.loads(asyncio.run(call()).content[0].text) == REFUND
    assert shop.calls["refund"] == 1


def test_an_approval_covers_one_exact_call_and_is_in_the_receipt(new_tenant, shop, install, tmp_path):
    tenant, approver = desk_of(new_tenant, shop, wait_seconds=0)
    client = tenant.client("shop")
    assert client.try_call("refund", {"amount": 500}).denial is None
    assert client.try_call("refund", REFUND | {"order": 1}).denial == "approval_pending"
    request_id = approver.decide(reason="Damaged goods.")
    assert shop.calls["refund"] == 1
    for other, arguments in ((client, REFUND), (tenant.client("shop", subject="x"), REFUND | {"order": 1})):
        assert other.try_call("refund", arguments).denial == "approval_pending"
    # The order of the keys, and the endpoint, make no difference.
    same = tenant.client(era="modern", headers={"X-Countersign-Session": "later"})
    denials = [same.try_call("shop__refund", {"order": 1} | REFUND).denial for _ in range(2)]
    assert (denials, shop.calls["refund"]) == ([None, "approval_pending"], 2)

    evidence = tenant.agent().evidence("later")
    (approval,) = evidence.receipt.approvals
    assert (approval.id, approval.decision, approval.reason) == (request_id, "approved", "Damaged goods.")
    assert evidence.of_type("tool.started")[0]["values"] == {"amount": "900"}
    assert approval.by == APPROVER
    (tmp_path / "bundle").write_bytes(evidence.raw)
    (tmp_path / "keys").write_bytes(evidence.keys)
    printed = install.run("verify", tmp_path / "bundle", "--keys", tmp_path / "keys").stdout
    assert "1 allowed, and 1 blocked" in printed
    assert f'shop__refund, by {approval.by} at {approval.at}, for the policy refunds: "Damaged' in printed
    shown = words(approver.http.get(f"/tenants/{tenant.slug}/sessions/{evidence.receipt.session}/"))
    assert f"Approved by {APPROVER} at" in shown
    assert "Not yet approved" in shown


def test_a_denial_reaches_the_waiting_agent_and_the_receipt(new_tenant, shop):
    tenant, approver = desk_of(new_tenant, shop)
    client = tenant.client("shop")
    with client.open("tools/call", WATCHED) as reply:
        assert next(reply)["method"] == "notifications/progress"
        approver.decide("deny", "Offer a voucher.")
        assert reply.finish().denial == "approval_denied"
    assert "Offer a voucher." in text_of(reply.result)
    assert client.try_call("refund", REFUND).denial == "approval_denied"
    assert (approver.waiting(), shop.calls["refund"]) == ([], 0)
    assert [each.decision for each in tenant.agent().evidence(client.session).receipt.approvals] == ["denied"]


@pytest.mark.parametrize("era", ERAS)
def test_nothing_runs_for_a_caller_who_has_left(new_tenant, shop, era):
    tenant, approver = desk_of(new_tenant, shop)
    client = tenant.client("shop", era, headers={"X-Countersign-Session": "left"})
    with client.open("tools/call", WATCHED) as reply:
        next(reply)
    # The gateway has seen it leave by the time that it has served another call.
    client.call("echo")
    request_id = approver.decide()
    client.call("echo")
    assert (tenant.rest.get(f"approvals/{request_id}/").json()["status"], shop.calls["refund"]) == (
        "approved",
        0,
    )
    assert client.try_call("refund", REFUND).denial is None
    assert shop.calls["refund"] == 1


def test_a_change_binds_a_call_that_is_already_waiting(new_tenant, shop):
    tenant, _ = desk_of(new_tenant, shop)
    with tenant.client("shop").open("tools/call", WATCHED) as reply:
        next(reply)
        tenant.add("policies", name="frozen", kind="tools", deny=["shop__refund"])
        assert reply.finish().denial == "policy_denied"


def test_an_approval_is_kept_when_a_budget_refuses_and_lost_with_its_approver(new_tenant, shop):
    tenant, approver = desk_of(new_tenant, shop, wait_seconds=0)
    tenant.add("policies", name="none", kind="budget", max_tool_calls=0)
    client = tenant.client("shop")
    assert client.try_call("refund", REFUND).denial == "approval_pending"
    request_id = approver.decide()
    assert client.try_call("refund", REFUND).denial == "budget_exceeded"
    assert tenant.rest.get(f"approvals/{request_id}/").json()["status"] == "approved"
    tenant.rest.delete("policies/none/").raise_for_status()
    tenant.rest.delete(f"members/{APPROVER}/").raise_for_status()
    assert (client.try_call("refund", REFUND).denial, shop.calls["refund"]) == ("approval_pending", 0)


def test_an_approval_of_masked_arguments_does_not_cover_the_unmasked_ones(new_tenant, shop):
    tenant, approver = desk_of(new_tenant, shop, wait_seconds=0)
    tenant.add("policies", name="masks", kind="guardrail", detectors=["email"], action="mask")
    client, arguments = tenant.client("shop"), REFUND | {"to": "payee@corp.io"}
    assert client.try_call("refund", arguments).denial == "approval_pending"
    approver.decide()
    tenant.change("policies", "masks", mode="observe")
    assert (client.try_call("refund", arguments).denial, shop.calls["refund"]) == ("approval_pending", 0)
    tenant.change("policies", "masks", mode="enforce")
    assert json.loads(text_of(client.call("refund", arguments)))["to"] == "[redacted:email]"


def test_nobody_approves_a_call_whose_token_names_them(new_tenant, shop):
    tenant, approver = desk_of(new_tenant, shop, wait_seconds=0)

    def is_parked(token):
        reply = tenant.client("shop", "modern", key=token).try_call("refund", REFUND)
        return reply.denial == "approval_pending"

    with IdentityProvider() as issuer:
        tenant.add("issuers", name="sso", issuer=issuer.url, audience=AUDIENCE, agents=["bot"])
        assert is_parked(issuer.sign())
        approver.decide()
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": issuer.sign(act={"sub": APPROVER}),
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        }
        exchanged = httpx.post(f"{tenant.url}/v1/token", data=form, trust_env=False, verify=False)
        assert is_parked(exchanged.json()["access_token"])
        for claims in ({"email": APPROVER.title()}, {"act": {"sub": APPROVER.title()}}):
            assert is_parked(issuer.sign(**claims))
    pages = [words(approver.http.get(f"{approver.path}{each}/")) for each in approver.waiting()]
    assert sum("another approver must decide it" in page for page in pages) == 3
    assert shop.calls["refund"] == 0


def test_a_call_that_waits_through_many_edits_is_told_to_retry(new_tenant, shop):
    tenant, _ = desk_of(new_tenant, shop, wait_seconds=600)
    with tenant.client("shop").open("tools/call", WATCHED) as reply:
        for number, message in enumerate(reply):
            if "id" not in message:
                tenant.change("backends", "shop", max_concurrent=number + 1)
    assert reply.denial == "approval_pending"


def test_a_check_never_allows_a_covered_call_and_observing_only_records(new_tenant, shop):
    tenant = new_tenant({"shop": shop}, policies=[POLICY])

    def check(arguments):
        body = {"tool": "shop__refund", "arguments": arguments}
        return tenant.agent().http.post("/v1/tools/check", json=body).json()

    assert check({"amount": 5}) == {"allowed": True}
    assert {check(each)["error"]["code"] for each in (REFUND, {}, "not JSON")} == {"approval_required"}
    tenant.change("policies", "refunds", mode="observe")
    assert check(REFUND) == {"allowed": True}
    client = tenant.client("shop")
    assert client.try_call("refund", REFUND).denial is None
    (started,) = tenant.agent().evidence(client.session).of_type("tool.started")
    assert [finding["action"] for finding in started["findings"]] == ["would_have_refused"]
    assert tenant.rest.get("approvals/").json()["results"] == []


def test_duplicates_on_two_workers_share_one_request_and_one_run(cluster, shop):
    tenant, approver = desk_of(cluster.new_tenant, shop)
    client = tenant.client("shop", "modern", headers={"Idempotency-Key": "once"})
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: client.open("tools/call", WATCHED), range(12)))
    for reply in replies:
        next(reply)
    approver.decide()
    assert any("result" in reply.messages[-1] and not reply.denial for reply in [r.finish() for r in replies])
    assert shop.calls["refund"] == 1
    assert [each["status"] for each in tenant.rest.get("approvals/").json()["results"]] == ["used"]
