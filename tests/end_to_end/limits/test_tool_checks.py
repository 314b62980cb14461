import pytest

from tests.end_to_end.limits.conftest import balance

REFUNDS = {"refunds": {"tools": ["*refund"], "argument": "order.amount", "max": 100}}


def check(agent, tool, arguments=None, session=None):
    headers = {"X-Countersign-Session": session} if session else {}
    return agent.http.post(
        "/v1/tools/check", json={"tool": tool, "arguments": arguments or {}}, headers=headers
    )


def allowed(*arguments):
    return check(*arguments).raise_for_status().json()["allowed"]


def test_tool_calls_count_in_all_and_per_tool_and_are_in_the_receipt(admin, agent, name):
    admin.budget(per="session", max_tool_calls=3, max_calls_per_tool={"send_*": 1})
    tools = ["send_mail", "send_text", "read", "read", "read"]
    assert [allowed(agent, tool, {}, name) for tool in tools] == [True, False, True, True, False]
    evidence = agent.evidence(name)
    assert (evidence.receipt.tool_calls.allowed, evidence.receipt.tool_calls.blocked) == (3, 2)
    assert "1 call to send_*" in evidence.of_type("tool.checked")[1]["error"]["message"]


def test_payouts_add_up_exactly_and_the_event_names_the_amount(admin, agent, name):
    admin.budget(payouts=REFUNDS)
    amounts = [33.3, "33.3", 33.3, 0.11, 0.1]
    verdicts = [allowed(agent, "shop__refund", {"order": {"amount": amount}}, name) for amount in amounts]
    assert verdicts == [True, True, True, False, True]
    assert (balance(agent)["spent"], allowed(agent, "other", {"order": {"amount": 5}})) == (100, True)
    assert agent.evidence(name).of_type("tool.checked")[3]["values"] == {"order.amount": "0.11"}


def test_a_payout_with_no_plain_amount_is_refused(admin, agent):
    admin.budget(payouts=REFUNDS)
    for amount in (-5, None, True, "1e2", "1,000", "NaN", [1], 1e300, 10**400):
        verdict = check(agent, "refund", {"order": {"amount": amount}}).json()
        assert "order.amount" in verdict["error"]["message"]
    assert allowed(agent, "refund", '{"order": {"amount": 1}}')
    assert not allowed(agent, "refund", '{"order": {"amount": 1, "amount": 500}}')
    assert balance(agent)["spent"] == 1


@pytest.mark.parametrize("tool", ["Shop__Refund", " shop__refund "])
@pytest.mark.parametrize("caps", [{"payouts": REFUNDS}, {"max_calls_per_tool": {"shop__refund": 0}}])
def test_another_spelling_of_a_tool_is_capped_too(admin, agent, tool, caps):
    admin.budget(**caps)
    assert not allowed(agent, tool, {"order": {"amount": 500}})


def test_an_amount_that_is_also_given_in_another_case_is_refused(admin, agent):
    admin.budget(payouts=REFUNDS)
    assert not allowed(agent, "refund", {"order": {"amount": 1, "Amount": 500}})
    assert not allowed(agent, "refund", {"order": {"amount": 1}, "ORDER": {"amount": 500}})


def test_a_tool_that_a_rule_or_scope_denies_spends_nothing(admin, agent):
    admin.budget(max_tool_calls=5)
    admin.add("policies", name="no-shell", kind="tools", deny=["shell"])
    assert 'policy "no-shell"' in check(agent, "shell").json()["error"]["message"]
    assert check(admin.agent(scopes=["tool:read"]), "write").json()["error"]["code"] == "insufficient_scope"
    assert balance(agent)["spent"] == 0


def test_model_calls_and_tool_calls_share_a_rate(admin, agent):
    admin.rate(max_requests=2)
    assert [agent.chat().status_code, check(agent, "a").status_code, check(agent, "a").status_code] == [
        200,
        200,
        429,
    ]


@pytest.mark.parametrize("body", [{}, {"tool": 5}, {"tool": "x" * 300}, {"tool": "a", "args": {}}, []])
def test_a_malformed_check_is_an_error_and_not_a_verdict(agent, body):
    assert agent.http.post("/v1/tools/check", json=body).status_code == 400


def test_a_vast_payout_that_is_only_observed_is_recorded(admin, agent):
    admin.budget(payouts=REFUNDS, mode="observe")
    for _ in range(2):
        reply = check(agent, "refund", {"order": {"amount": 10**18}})
        assert agent.evidence(reply).receipt.tool_calls.allowed == 1


def test_what_is_judged_is_what_the_agent_is_told_to_run(admin, agent):
    admin.add("policies", name="privacy", kind="guardrail", action="mask", detectors=["email"])
    schema = {"properties": {"to": {"type": "string", "pattern": "@example.com$"}}}
    admin.add("policies", name="inside", kind="arguments", tools=["send"], schema=schema)
    assert not allowed(agent, "send", {"to": "someone@example.com"})
    masked = check(agent, "note", {"to": "someone@example.com"}).json()
    assert masked == {"allowed": True, "arguments": {"to": "[redacted:email]"}}
