"""What is particular to policies. test_resources.py has what they share with other configuration."""

import jsonschema_rs
import pytest

from tenants.models import Change, Policy
from tenants.policies.kinds import KINDS
from tests.tenants.config_file.support import EVERY_KIND, apply

BUDGET = {"name": "daily", "kind": "budget", "per": "subject", "max_usd": 25}
TOP_UP = {"holder": "customer-7", "max_usd": 5, "expires_at": "2130-01-31T00:00:00Z"}


def refusal(response):
    assert response.status_code == 400, response.text
    return response.json()["error"]


def test_every_kind_reads_sends_back_and_copies_with_no_change(rest, acme):
    apply(EVERY_KIND)
    changes = Change.of(acme).count()
    listed = rest.get("policies/").json()["results"]
    assert {policy["kind"] for policy in listed} == set(KINDS)
    for policy in listed:
        assert rest.patch(f"policies/{policy['name']}/", policy).json() == policy
    assert Change.of(acme).count() == changes
    for policy in listed:
        assert rest.post("policies/", policy | {"name": f"{policy['name']}-2"}).status_code == 201
        assert len({str(each.spec) for each in Policy.of(acme).filter(name__startswith=policy["name"])}) == 1


@pytest.mark.parametrize(
    ("sent", "read"),
    [("0.1", "0.1"), ("25.0", "25"), ('"25"', "25"), ("999999999.999999999", '"999999999.999999999"')],
)
def test_money_keeps_every_digit(rest, sent, read):
    rest.post("policies/", f'{{"name": "p", "kind": "budget", "max_usd": {sent}}}')
    assert f'"max_usd":{read},' in rest.patch("policies/p/", {"mode": "observe"}).text


def test_null_puts_a_field_back_to_its_default(rest):
    rest.post("policies/", BUDGET | {"period": "day", "max_turns": 3})
    patched = rest.patch("policies/daily/", {"period": None, "max_usd": None}).json()
    assert (patched["period"], patched["max_usd"], patched["max_turns"]) == ("total", None, 3)


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"kind": "bugdet"}, "kind", 'Did you mean "budget"?'),
        ({"max_dollars": 1, "max_usd": None}, "max_dollars", "There is no such field."),
        ({"period": "days"}, "period", 'Did you mean "day"?'),
        ({"max_turns": "3"}, "max_turns", "Use a whole number"),
        ({"max_turns": True}, "max_turns", "Use a whole number"),
        ({"max_usd": "NaN"}, "max_usd", "Use a number"),
        ({"overrides": [{"holdr": "a", "max_usd": 1}]}, "overrides.0.holdr", 'Did you mean "holder"?'),
        ({"overrides": [{"holder": "a\0", "max_usd": 1}]}, "overrides.0.holder", "control characters"),
        ({"max_calls_per_tool": {"price_%s": -1}}, "max_calls_per_tool.price_%s", "Use 0 or more."),
        ({"price_cap": 1}, "price_cap", "There is no such field."),
    ],
)
def test_an_error_names_its_field(rest, fields, field, words):
    [(named, [message])] = refusal(rest.post("policies/", BUDGET | fields))["fields"].items()
    assert named == field
    assert words in message


def test_an_error_of_the_whole_policy_is_in_the_message(rest):
    error = refusal(rest.post("policies/", BUDGET | {"max_usd": None}))
    assert error["fields"] == {}
    assert error["message"].startswith("Set at least one of max_usd")


@pytest.mark.parametrize("value", ["[" * 150 + "]" * 150, "1e999999999", "9" * 4000])
def test_a_schema_that_could_not_be_stored_is_refused(rest, value):
    body = f'{{"name": "p", "kind": "arguments", "tools": ["t"], "schema": {{"const": {value}}}}}'
    assert next(iter(refusal(rest.post("policies/", body))["fields"])).startswith("schema.const")


def test_a_kind_cannot_change(rest):
    rest.post("policies/", BUDGET)
    assert list(refusal(rest.patch("policies/daily/", {"kind": "loop"}))["fields"]) == ["kind"]


def test_a_decision_point_stays_while_a_policy_asks_it(rest):
    rest.post("backends/", {"name": "123", "kind": "authzen", "url": "https://pdp.example.com"})
    assert rest.post("policies/", {"name": "ask", "kind": "authzen", "backend": "123"}).status_code == 201
    assert rest.delete("backends/123/").json()["error"]["code"] == "in_use"
    assert list(refusal(rest.patch("backends/123/", {"kind": "mcp"}))["fields"]) == ["kind"]
    rest.delete("policies/ask/")
    assert rest.delete("backends/123/").status_code == 204


def test_a_top_up_joins_the_others_and_expired_ones_go(rest, acme):
    rest.post("policies/", BUDGET | {"mode": "observe", "top_ups": [TOP_UP | {"expires_at": "2020-01-01"}]})
    rest.post("policies/daily/top-ups/", TOP_UP)
    added = rest.post("policies/daily/top-ups/", TOP_UP | {"max_usd": 0.1})
    assert (added.status_code, added.json()["mode"]) == (201, "observe")
    assert added.json()["top_ups"] == [TOP_UP, TOP_UP | {"max_usd": 0.1}]
    assert "customer-7" not in rest.get("changes/?kind=policy").text


def test_a_top_up_needs_a_budget_a_future_and_a_writer(rest, rest_as, rival):
    rest.post("policies/", BUDGET)
    path = "policies/daily/top-ups/"
    assert "Only a budget" in refusal(rest.post("policies/loop-watch/top-ups/", TOP_UP))["message"]
    assert list(refusal(rest.post(path, TOP_UP | {"expires_at": "2020-01-01"}))["fields"]) == ["expires_at"]
    assert "does not cap" in refusal(rest.post(path, TOP_UP | {"max_turns": 1}))["message"]
    assert rest_as("auditor").post(path, TOP_UP).status_code == 403
    assert rest_as("owner", of=rival, at="rival").post(path, TOP_UP).status_code == 404


def as_json_schema(node):
    """OpenAPI 3.0 has `nullable` where JSON Schema has a list of types."""
    if isinstance(node, list):
        return list(map(as_json_schema, node))
    if not isinstance(node, dict):
        return node
    extra = {"type": [node["type"], "null"]} if node.get("nullable") and "type" in node else {}
    return {key: as_json_schema(value) for key, value in node.items()} | extra


def test_the_schema_describes_each_kind_as_it_is_served(rest, client):
    apply(EVERY_KIND)
    components = as_json_schema(client.get("/api/v1/schema/").json()["components"])

    def is_a(name, value):
        schema = {"allOf": [{"$ref": f"#/components/schemas/{name}"}], "components": components}
        return jsonschema_rs.Draft7Validator(schema, validate_formats=False).is_valid(value)

    assert all(is_a("Policy", policy) for policy in rest.get("policies/").json()["results"])
    assert is_a("PolicyRequest", BUDGET)
    assert is_a("PatchedPolicyRequest", {"max_usd": None})
    assert is_a("TopUpRequest", TOP_UP)
    for wrong in ({"period": "daily"}, {"deny": []}, {"max_turns": -1}, {"top_ups": [{"max_usd": 1}]}):
        assert not is_a("PolicyRequest", BUDGET | wrong)
