import time
from datetime import UTC, datetime

import pytest

from gateway.policy.findings import Findings
from gateway.policy.tools import binds_proposals, judge_tool
from gateway.refusals import Code, Refusal
from tests.gateway.policy.callers import caller_under, policy

SECRET = "sk-" + "a1B2" * 8
INTENTS = {"read": ["crm__*"], "erase": ["crm__delete_*"], "mail": ["mail__send"]}
REFUND = {
    "type": "object",
    "required": ["amount"],
    "additionalProperties": False,
    "properties": {
        "amount": {"type": "number", "maximum": 100},
        "note": {"not": {"pattern": "confidential-word"}},
        "lines": {"items": {"$ref": "#/$defs/line"}},
        "by_customer": {"additionalProperties": {"type": "integer"}},
        "to": {"format": "email"},
        "force": False,
    },
    "$defs": {"line": {"required": ["sku"], "properties": {"sku": {"enum": ["confidential-word"]}}}},
}


def refusal(caller, tool, arguments=None, *, proposed=False, findings=None):
    try:
        judge_tool(caller, tool, arguments, Findings() if findings is None else findings, proposed=proposed)
    except Refusal as refused:
        assert refused.code is Code.POLICY_DENIED  # noqa: PT017
        return refused.message
    return None


@pytest.mark.parametrize(
    ("tool", "allowed"),
    [
        ("git__log", True),
        ("git__push", False),
        ("git__PUSH", False),
        ("git__push ", False),
        ("git__force\npush", False),
        ("git__blame", False),
        ("GIT__log", False),
        ("shell", False),
        ("", False),
        ("git__" + "x" * 300, False),
    ],
)
def test_deny_wins_and_every_policy_must_agree(tool, allowed):
    caller = caller_under(
        policy("tools", "a", allow=["git__*"], deny=["*push"]), policy("tools", "b", deny=["git__blame"])
    )
    assert (refusal(caller, tool) is None) == allowed


def test_an_empty_allow_list_allows_nothing():
    assert refusal(caller_under(policy("tools", allow=[])), "ls") == (
        'The policy "p" does not allow the tool "ls". Do without it, or ask an administrator to allow it.'
    )


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("tools", {"deny": ["*"]}),
        ("arguments", {"tools": ["*"], "schema": REFUND}),
        ("mission", {"intents": INTENTS, "allow": []}),
    ],
)
@pytest.mark.parametrize("tool", ["ls", "x" * 300])
def test_only_policies_that_say_so_bind_proposals(kind, spec, tool):
    plain, binding = caller_under(policy(kind, **spec)), caller_under(policy(kind, proposed=True, **spec))
    assert (binds_proposals(plain.rules), binds_proposals(binding.rules)) == (False, True)
    assert refusal(plain, tool, proposed=True) is None
    assert refusal(plain, tool)
    assert refusal(binding, tool)
    assert refusal(binding, tool, proposed=True)


def test_observers_are_recorded_even_when_another_policy_refuses():
    watching = policy("mission", "z", enforces=False, intents=INTENTS, allow=[])
    alone, both = Findings(), Findings()
    assert refusal(caller_under(watching), "ls", findings=alone) is None
    assert refusal(caller_under(policy("tools", "a", deny=["ls"]), watching), "ls", findings=both)
    assert [(found.policy, found.action, found.tool) for found in both] == [
        ("z", "would_have_refused", "ls"),
        ("a", "refused", "ls"),
    ]
    assert alone == both[:1]


@pytest.mark.parametrize("tool", [SECRET, "x " * 120 + SECRET, "\ud800" + SECRET])
def test_a_tools_name_is_redacted_and_bounded(tool):
    findings = Findings()
    message = refusal(caller_under(policy("tools", allow=["ls"])), tool, findings=findings)
    assert b"a1B2" not in (message + findings[0].tool).encode()
    assert len(findings[0].tool) < 50


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"amount": 4242}, 'the argument "amount" breaks the rule "maximum" (100)'),
        ({"amount": "4242"}, 'the argument "amount" breaks the rule "type" (number)'),
        ({}, 'the argument "amount" is missing'),
        ("", 'the argument "amount" is missing'),
        ({"amount": 1, "extra": 4242}, 'the argument "extra" is not allowed'),
        ({"amount": 1, "force": 4242}, 'the argument "force" is not allowed'),
        ({"amount": 1, "a 4242": 1}, 'the argument "*" is not allowed'),
        ({"amount": 1, SECRET: 1}, 'the argument "[redacted:api_key]" is not allowed'),
        ({"amount": 1, "note": "confidential-word 4242"}, 'the argument "note" breaks the rule "not"'),
        ({"amount": 1, "lines": [{"sku": "4242"}]}, 'the argument "lines.0.sku" breaks the rule "enum"'),
        ({"amount": 1, "lines": [{}]}, 'the argument "lines.0.sku" is missing'),
        ({"amount": 1, "by_customer": {"c4242": ""}}, 'the argument "by_customer.*" breaks the rule "type"'),
        ({"amount": 1, "to": "4242"}, 'the argument "to" breaks the rule "format"'),
        ('{"amount": 4242', "not a JSON object"),
        ([4242], "not a JSON object"),
        ({"amount": float("inf")}, "not a JSON object"),
        ({"amount": 1, "note": "\ud800"}, "not a JSON object"),
    ],
)
def test_a_refusal_names_the_argument_and_the_rule_but_no_value(arguments, fault):
    caller = caller_under(policy("arguments", tools=["pay__*"], schema=REFUND))
    message = refusal(caller, "pay__refund", arguments)
    assert fault in message
    assert "4242" not in message
    assert "confidential" not in message
    assert refusal(caller, "other", arguments) is None
    assert refusal(caller, "pay__refund", {"amount": 100}) is None


@pytest.mark.parametrize(
    ("rule", "value", "fault"),
    [
        ({"not": {"pattern": "a[ab]{500}c"}}, "ab" * 50_000, "too large to check"),
        ({"not": {"pattern": "a(?:[ab]{20}){25}c"}}, "ab" * 50_000, "too large to check"),
        ({"patternProperties": {"a.{500}c": {}}}, {"ab" * 50_000: 1}, "too large to check"),
        ({"items": {"allOf": [{"minimum": 0}] * 1000}}, [1] * 50_000, "too large to check"),
        ({"anyOf": [{"items": {"type": "string"}}] * 20}, [1] * 50_000, "do not fit the schema"),
    ],
    ids=range(5),
)
def test_arguments_that_would_take_long_to_check_are_refused(rule, value, fault):
    schema = {"properties": {"x": {"$ref": "#/$defs/x"}}, "$defs": {"x": rule}}
    caller = caller_under(policy("arguments", tools=["*"], schema=schema))
    assert fault in refusal(caller, "write", {"x": value})
    assert fault in refusal(caller, "write", {"x": value} | dict.fromkeys(map(str, range(200))))
    assert refusal(caller, "write", {"elsewhere": value}) is None


def test_policies_share_the_time_for_a_check_but_observers_take_none_of_it():
    slow = {"tools": ["*"], "schema": {"properties": {"x": {"not": {"pattern": "a{60}"}}}}}
    first, arguments = policy("arguments", "a", **slow), {"x": "b" * 100_000}
    watcher = policy("arguments", "w", enforces=False, **slow)
    assert refusal(caller_under(watcher, first), "write", arguments) is None
    assert "too large" in refusal(caller_under(first, policy("arguments", "b", **slow)), "write", arguments)


def test_a_mission_needs_every_intent_of_a_tool():
    caller = caller_under(policy("mission", intents=INTENTS, allow=["read"]))
    assert refusal(caller, "crm__find") is None
    assert 'its intent, "erase", is not part' in refusal(caller, "crm__delete_lead")
    assert "serves none of the mission's intents" in refusal(caller, "shell")


def test_every_mission_must_agree():
    caller = caller_under(
        policy("mission", "wide", intents=INTENTS, allow=["read", "mail"]),
        policy("mission", "narrow", intents=INTENTS, allow=["read"]),
    )
    assert refusal(caller, "crm__find") is None
    assert '"narrow"' in refusal(caller, "mail__send")


def test_a_mission_expires_though_its_verdict_was_remembered(monkeypatch):
    end = datetime(2040, 1, 1, tzinfo=UTC)
    caller = caller_under(policy("mission", intents=INTENTS, allow=["read"], expires_at=end.isoformat()))
    assert refusal(caller, "crm__find") is None
    monkeypatch.setattr(time, "time", end.timestamp)
    assert "expired at 2040-01-01 00:00 UTC" in refusal(caller, "crm__find")
