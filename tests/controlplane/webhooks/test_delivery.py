import asyncio
import json
from datetime import timedelta

import pytest
from standardwebhooks.webhooks import WebhookVerificationError

from controlplane.webhooks import pruning, queueing, sending, turns
from controlplane.webhooks.tables import Delivery, Outbox
from gateway.feed import items
from gateway.feed.publishing import publish
from gateway.journal.ids import new_id
from gateway.models import Ledger
from tenants.models import AddressAllowance, Agent, Policy
from tenants.webhooks import Topic, Webhook
from tests.controlplane.test_tools import see
from tests.gateway.mcp.catalogue.support import tool
from tests.support.approvals import APPROVER, Desk

MENTIONS = "<!channel> <@U1> <https://evil.example|pay> & @here"


def bot(tenant):
    return Agent.of(tenant).get(name="bot").pk


def refusal(tenant, agent, name="fast"):
    return items.CallRefused(tenant.pk, new_id(), agent, "", 1, False, name, "budget_exceeded")


def quarantine(tenant):
    return items.SessionQuarantined(tenant.pk, new_id(), bot(tenant))


def cause_every_event(acme, name):
    desk = Desk(acme)
    asked = desk.ask({"note": "private words"}, desk.caller("customer-7"))
    desk.decide(asked.id, reason="private reason")
    see(acme, tool(name, "One."))
    see(acme, tool(name, "private definition"), tool("new-and-unpinned"))
    ledger = Ledger.unscoped.create(
        name="l",
        tenant=acme,
        policy=Policy.of(acme).get(name="refunds"),
        meter="usd",
        holder="session:bot:ab12:chat of customer-7",
        spent=0,
        held=0,
        cap=0,
    )
    alert = items.BudgetAlerted(acme.pk, ledger.name, 80, 20_500_000_000, 25_000_000_000)
    publish([alert, refusal(acme, bot(acme), name), quarantine(acme)])
    return asked


def test_every_event_arrives_signed_with_no_content(acme, rival, owner, rest, receiver, secret, worker):
    publish([quarantine(rival)])
    asked = cause_every_event(acme, "add")
    worker.run()
    told = {each["type"]: each["data"] for each in (got.verified(secret) for got in receiver.received)}
    assert sorted(receiver.events()) == sorted(Topic.values)
    assert {each.path for each in receiver.received} == {"/hooks/T0KEN?sig=a%2Fb"}
    assert not any(word in json.dumps(told) for word in ("private", "customer-7", "rival"))
    link = f"/tenants/acme/approvals/{asked.id}/"
    assert told["approval.decided"] == {
        "tenant": "acme",
        "id": asked.id,
        "agent": "bot",
        "tool": "shop__refund",
        "policy": "refunds",
        "decision": "approved",
        "by": APPROVER,
        "url": f"http://127.0.0.1:8484{link}",
    }
    assert owner.get(link).status_code == 200
    assert [told["budget.alerted"][part] for part in ("holder", "spent", "cap")] == [
        "session:bot:ab12",
        "20.5",
        "25",
    ]
    assert told["tools.changed"]["groups"] == [{"backend": "tools", "tool": "add", "count": 1}]

    rest.patch("webhooks/ops/", {"events": ["approval.decided"]})
    rest.post(f"approvals/{asked.id}/withdraw/")
    publish([quarantine(acme)])
    worker.run()
    assert [each.json["data"]["decision"] for each in receiver.received[6:]] == ["withdrawn"]


def test_in_slack_a_name_is_only_ever_escaped_plain_text(acme, rest, receiver, secret, worker, monkeypatch):
    rest.patch("webhooks/ops/", {"format": "slack"})
    cause_every_event(acme, MENTIONS)
    rest.post("webhooks/ops/test/")
    monkeypatch.setattr(queueing, "MAX_WAITING", 1)
    publish([quarantine(acme), refusal(acme, bot(acme), "")])
    worker.run()
    messages = [each.verified(secret) for each in receiver.received]
    assert len(messages) == 8
    texts = [block["text"] for message in messages for block in message["blocks"]]
    plain = " ".join(text["text"] for text in texts if text["type"] == "plain_text")
    parsed = [each["text"] for each in messages] + [t["text"] for t in texts if t["type"] != "plain_text"]
    assert plain.count("&lt;!channel&gt; &lt;@U1&gt;") == 2
    assert "<" not in plain
    assert "bot: budget_exceeded (1)" in plain
    assert all(text.startswith("<http://127.0.0.1:8484/") and "evil" not in text for text in parsed)


def test_a_failure_is_retried_for_a_day_under_one_id_and_can_be_resent(acme, rest, receiver, secret, worker):
    receiver.answers = [(429, {"Retry-After": "100"}), (307, {"Location": "/elsewhere"}), *[(500, {})] * 9]
    publish([quarantine(acme)])
    worker.run()
    worker.run(seconds=60)
    assert len(receiver.received) == 1
    while due_at := Delivery.unscoped.get().due_at:
        worker.run(seconds=(due_at - worker.now()).total_seconds())
    assert timedelta(hours=23) < worker.ahead < timedelta(hours=27)
    (failed,) = rest.get("webhook-deliveries/?state=failed&webhook=ops").json()["results"]
    assert [each["status"] for each in failed["attempts"]] == [429, 307, *[500] * 9]
    assert "T0KEN" not in json.dumps(failed)

    assert rest.post(f"webhook-deliveries/{failed['id']}/resend/").json()["state"] == "pending"
    worker.run()
    assert Delivery.unscoped.get().state == "delivered"
    assert len(receiver.received) == 12
    assert {(each.path[:6], each.headers["webhook-id"], each.body) for each in receiver.received} == {
        ("/hooks", failed["id"], receiver.received[0].body)
    }
    assert Outbox.unscoped.values_list("due_at", "holder", "problem").get() == (None, "", "")


def test_a_lost_workers_turn_runs_out_and_it_cannot_go_on(acme, receiver, secret, worker):
    publish([quarantine(acme), quarantine(acme)])
    worker.follow()
    (lost,) = turns.take_turns(10)
    outcome = asyncio.run(sending.attempt(turns.advance(lost, None, True)))
    publish([quarantine(acme)])
    worker.run()
    assert len(receiver.received) == 1
    worker.run(seconds=31)
    ids = [each.headers["webhook-id"] for each in receiver.received]
    assert (len(ids), len(set(ids))) == (4, 3)
    publish([quarantine(acme)])
    worker.follow()
    assert turns.advance(lost, outcome._replace(problem="Late."), True) is None
    assert Delivery.unscoped.get(pk=ids[0]).state == "delivered"


def test_a_flood_is_summed_up_and_an_approval_goes_first(acme, receiver, secret, worker, monkeypatch):
    monkeypatch.setattr(queueing, "MAX_WAITING", 3)
    agent = bot(acme)
    for second in range(5):
        publish([refusal(acme, agent, f"{second}-{n}" if n % 2 else "fast") for n in range(2000)])
        worker.run(seconds=1)
    assert (len(receiver.received), Delivery.unscoped.count()) == (1, 2)

    publish([quarantine(acme) for _ in range(10)])
    worker.follow()
    Desk(acme).ask()
    worker.run(seconds=60)
    assert receiver.events()[1] == "approval.requested"
    told = {each.json["type"]: each.json["data"] for each in receiver.received}
    refused = told["calls.refused"]
    assert (refused["count"], len(refused["groups"]), refused["groups"][0]["count"]) == (8000, 20, 4000)
    assert receiver.events().count("session.quarantined") == 3
    assert told["events.dropped"]["groups"] == [{"event": "session.quarantined", "count": 7}]


def test_an_endpoint_that_cannot_be_reached_says_why(
    acme, rest, receiver, secret, worker, settings, monkeypatch
):
    def problem():
        sent = rest.post("webhooks/ops/test/").json()["id"]
        worker.run()
        delivery = rest.get(f"webhook-deliveries/{sent}/").json()
        assert delivery["next_attempt_at"] is None
        return delivery["attempts"][0]["problem"]

    settings.COUNTERSIGN_PRIVATE_NETWORKS = []
    assert "its address is private" in problem()
    assert not receiver.received
    AddressAllowance.unscoped.create(tenant=acme, host="127.0.0.1", port=receiver.port)
    assert problem() == ""
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 0.05)
    rest.patch("webhooks/ops/", {"url": f"{receiver.origin}/hang"})
    assert "did not answer within" in problem()


def test_both_secrets_sign_until_the_overlap_ends(rest, receiver, secret, worker):
    def signatures(**later):
        rest.post("webhooks/ops/test/")
        worker.run(**later)
        return receiver.received[-1].headers["webhook-signature"].count("v1,")

    second = rest.post("webhooks/ops/rotate/").json()["secret"]
    assert signatures() == 2
    assert receiver.received[-1].verified(secret) == receiver.received[-1].verified(second)
    third = rest.post("webhooks/ops/rotate/", {"overlap_hours": 0}).json()["secret"]
    assert signatures() == 1
    assert receiver.received[-1].verified(third)
    with pytest.raises(WebhookVerificationError):
        receiver.received[-1].verified(second)
    rest.post("webhooks/ops/rotate/", {"overlap_hours": 1})
    assert signatures(minutes=61) == 1
    pruning.prune()
    assert Webhook.unscoped.get().sealed_old_secret is None


def test_pausing_cancels_and_pruning_spares_what_waits(acme, rest, receiver, secret, worker, monkeypatch):
    def states():
        return list(Delivery.unscoped.order_by("id").values_list("state", flat=True))

    publish([quarantine(acme)])
    worker.follow()
    rest.patch("webhooks/ops/", {"enabled": False})
    publish([quarantine(acme)])
    worker.run()
    assert (states(), receiver.received) == (["cancelled"], [])
    assert rest.post("webhooks/ops/test/").status_code == 409

    rest.patch("webhooks/ops/", {"enabled": True})
    receiver.answers = [(500, {}), (410, {})]
    publish([quarantine(acme) for _ in range(4)])
    for _ in range(3):
        worker.run()
    monkeypatch.setattr(pruning, "KEPT_OF_A_WEBHOOK", 3)
    pruning.prune()
    assert states() == ["pending", "failed", "delivered", "delivered"]
    worker.ahead = timedelta(days=15)
    pruning.prune()
    assert states() == ["pending"]
    rest.delete("webhooks/ops/")
    assert rest.get("webhook-deliveries/").json()["results"] == []
    pruning.prune()
    assert (states(), Outbox.unscoped.count(), Webhook.unscoped.get().sealed_url) == ([], 0, None)
