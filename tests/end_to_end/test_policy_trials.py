"""A trial's verdicts are what the gateway then does with the same policy and the same calls."""

import json

from tests.support.provider import completion

OWNER = "owner@trial.example.com"
REFUND = ["shop__refund"]
DRAFTS = [
    {"kind": "models", "deny": ["big"]},
    {"kind": "tools", "deny": ["*delete*"], "proposed": True},
    {"kind": "mission", "intents": {"pay": REFUND, "talk": ["shop__echo"]}, "allow": ["talk"]},
    {"kind": "arguments", "tools": REFUND, "schema": {"properties": {"amount": {"maximum": 100}}}},
    {
        "kind": "approval",
        "tools": REFUND,
        "approvers": [OWNER],
        "when": [{"argument": "amount", "above": 100}],
        "wait_seconds": 0,
    },
    {"kind": "guardrail", "action": "mask", "detectors": ["email"]},
    {"kind": "guardrail", "patterns": {"order": "ORD-[0-9]+"}, "where": ["replies", "results"]},
    {"kind": "loop", "repeats": 2},
    {"kind": "rate", "window_seconds": 3600, "max_requests": 7},
    {"kind": "budget", "per": "session", "max_turns": 3, "max_calls_per_tool": {"shop__refund": 1}},
    {"kind": "budget", "payouts": {"refunds": {"tools": REFUND, "argument": "amount", "max": 100}}},
    {"kind": "budget", "per": "agent", "max_usd": 0.1},
    {
        "kind": "budget",
        "per": "subject",
        "max_tool_calls": 1,
        "overrides": [{"holder": "ann", "max_tool_calls": 4}],
    },
]


def work(tenant, provider, session):
    """Make the same calls each time, and return each one's events."""
    agent, named = tenant.agent(subject="ann"), {"X-Countersign-Session": session}
    client = tenant.client(era="modern", subject="ann", headers=named)

    def chat(*texts, model="m", reply="Done.", **message):
        def answer(exchange):
            usage = {"prompt_tokens": 10, "completion_tokens": exchange.received.json["max_tokens"]}
            exchange.whole(completion(reply, usage=usage, **message))

        provider.reset()
        provider.will(answer)
        messages = [
            {"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)
        ]
        agent.chat(session=session, model=model, messages=messages, max_tokens=400)

    proposal = {"id": "1", "type": "function", "function": {"name": "delete_file", "arguments": "{}"}}
    chat("Write to ann@example.com")
    client.try_call("shop__refund", {"amount": 60})
    chat("Write to ann@example.com", "Done.", "Which order?", model="big", reply="ORD-17")
    client.try_call("shop__refund", {"amount": 900})
    client.try_call("shop__echo", {"note": "ORD-17 of ann@example.com"})
    chat("Clean up", tool_calls=[proposal])
    client.try_call("shop__delete_all")
    agent.http.post(
        "/v1/tools/check", json={"tool": "shop__refund", "arguments": {"amount": 101}}, headers=named
    )
    client.try_call("shop__refund", {"amount": 40})
    for _ in range(3):
        chat("Again")
    chat("Go", "I will look", "Nothing", "I will look", "Nothing")
    calls = {}
    for event in agent.evidence(session).events:
        if "call" in event:
            calls.setdefault(event["call"], []).append(event)
    return list(calls.values())


def effect_on(events):
    if any(event.get("approvals") for event in events):
        return "sent_for_approval"
    actions = {finding["action"] for event in events for finding in event.get("findings", ())}
    return next((each for each in ("refused", "masked", "corrected", "limited") if each in actions), "passed")


def test_a_trial_foretells_what_the_gateway_does(new_tenant, scripted, provider):
    shop = scripted()
    shop.add("refund")
    shop.add("delete_all")
    price = {"input": 1, "output": 100}
    tenant = new_tenant(
        [shop.config("shop"), {"name": "provider", "kind": "openai", "url": provider.url}],
        models=[
            {"name": name, "targets": [{"backend": "provider"}], "price": price} for name in ("m", "big")
        ],
    )
    tenant.add("members", email=OWNER, role="owner")
    past = work(tenant, provider, "past")
    assert len(past) == 13
    reports = [
        tenant.rest.post("policy-trials/", json={"name": "draft", **draft}).raise_for_status().json()
        for draft in DRAFTS
    ]
    seen = set()
    for number, (draft, report) in enumerate(zip(DRAFTS, reports, strict=True)):
        foretold = {example["seq"]: example["effect"] for example in report["examples"]}
        tenant.add("policies", name="draft", **draft)
        live = list(map(effect_on, work(tenant, provider, f"live-{number}")))
        tenant.rest.delete("policies/draft/").raise_for_status()
        assert [foretold.get(events[0]["seq"], "passed") for events in past] == live, json.dumps(draft)
        assert 0 < len(foretold) == report["calls"] - report["counts"]["passed"] < len(past)
        seen.update(live)
    # What the masking guardrail found above is no longer in the record, which a trial must not call clean.
    again = tenant.rest.post("policy-trials/", json={"name": "draft", **DRAFTS[5]}).json()
    assert any("masked before it was stored" in gap["reason"] for gap in again["unjudged"])
    assert seen == {"passed", "refused", "masked", "limited", "sent_for_approval"}
