"""Policies in the config file."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from textwrap import indent

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tenants.actions import policies
from tenants.actions.editing import editing
from tenants.actions.tenants import create_tenant
from tenants.config_file.difference import describe_change
from tenants.config_file.exporting import export_config
from tenants.config_file.findings import InvalidConfig
from tenants.config_file.reading import read_config
from tenants.models import Policy, Tenant
from tenants.policies.kinds import KINDS, read_spec
from tenants.policies.shapes import fields_of
from tenants.roles import COMMAND_LINE
from tests.tenants.config_file.support import EVERY_KIND, apply, mistakes_in, summary

pytestmark = pytest.mark.django_db

ROOT = Path(__file__).parents[3]
POINT = 'backends: [{name: pdp, kind: authzen, url: "https://pdp.example.com"}]\n'


def file_with(*entries, rest=""):
    return "tenant: acme\npolicies:\n" + "".join(f"  - {entry}\n" for entry in entries) + rest


def budget(fields):
    return file_with(f"{{name: p, kind: budget, {fields}}}")


def examples_in(page):
    """The policies of a page's YAML examples, indented as under `policies:`."""
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        _, key, entries = block.partition("policies:\n")
        yield entries if key else indent(block, "  ")


def active():
    return {policy.name: policy for policy in Policy.active(Tenant.objects.get(slug="acme"))}


def spec_of(name="p"):
    policy = active()[name]
    return read_spec(policy.kind, policy.spec)


def exported():
    return export_config(Tenant.objects.get(slug="acme"))


def test_every_kind_is_stored_and_its_export_rebuilds_it():
    apply(EVERY_KIND)
    assert {policy.kind for policy in active().values()} == set(KINDS)
    assert apply(EVERY_KIND).changes == apply(exported(), prune=True).changes == []
    apply(exported().replace("tenant: acme", "tenant: copy"))
    assert (
        export_config(Tenant.objects.get(slug="copy")).replace("tenant: copy", "tenant: acme") == exported()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_no_spec_has_a_field_that_the_flat_shape_uses(kind):
    assert not fields_of(KINDS[kind]).keys() & {
        *policies.COMMON_FIELDS,
        "tenant",
        "created_at",
        "spec",
        "seen",
    }


@pytest.mark.parametrize(
    ("field", "spellings", "value"),
    [
        ("max_usd", ["25", "25.0", '"25"', "2.5e1", "+25.000000000000"], Decimal(25)),
        ("max_usd", ["0.1", ".10", "1e-1"], Decimal("0.1")),
        ("max_usd", ["0", "-0.0", "0e5"], Decimal(0)),
        ("max_usd", ["999999999.999999999"], Decimal("999999999.999999999")),
        ("max_tokens", ["200000", "200_000", "2e5", "200000.0"], 200_000),
    ],
)
def test_a_number_is_exact_however_it_is_spelt(field, spellings, value):
    first, *others = (budget(f"{field}: {spelling}") for spelling in spellings)
    apply(first)
    assert getattr(spec_of(), field) == value
    assert [change for text in (*others, exported()) for change in apply(text).changes] == []


@pytest.mark.parametrize(
    "written",
    [
        "2030-01-31",
        "2030-01-31 00:00",
        "2030-01-31 0:00:00 UTC",
        "2030-01-31t00:00:00z",
        '"2030-01-31T00:00:00.000Z"',
        "2030-01-31T01:00:00+01:00",
        "2030-01-30 19:00:00 -05:00",
        "2030-01-30 19:00:00 -5",
    ],
)
def test_a_time_is_stored_in_utc(written):
    apply(budget(f"max_usd: 1, top_ups: [{{max_usd: 1, expires_at: {written}}}]"))
    assert spec_of().top_ups[0].expires_at == datetime(2030, 1, 31, tzinfo=UTC)
    assert active()["p"].spec["top_ups"][0]["expires_at"] == "2030-01-31T00:00:00Z"


def test_writing_a_default_out_changes_nothing():
    apply(budget("max_usd: 1"))
    assert (
        apply(budget("max_usd: 1, per: tenant, mode: enforce, agents: [], overrides: , max_turns: ~")).changes
        == []
    )


@pytest.mark.parametrize(
    ("fields", "culprit", "words"),
    [
        ("max_uds: 1", "max_uds", 'policies[0]: There is no key "max_uds" here. Did you mean "max_usd"?'),
        ("max_usd: 1, agent: [a]", "agent:", 'Did you mean "agents"?'),
        ("max_usd: 1, period: Daily", "Daily", 'period: This is not a choice. Did you mean "day"?'),
        ("max_usd: 1, mode: observ", "observ", 'mode: This is not a choice. Did you mean "observe"?'),
        ("max_usd: $25", "$25", "max_usd: Use a number, with a point"),
        ("max_usd: .inf", ".inf", "max_usd: Use a number"),
        ("max_usd: 1e99", "1e99", "max_usd: max_usd must be from 0"),
        ("max_usd: -1", "-1", "max_usd: max_usd must be from 0"),
        ("max_tokens: 200k", "200k", "max_tokens: Use a whole number"),
        ("max_tokens: -1", "-1", "max_tokens: Use 0 or more."),
        ("max_usd: 1, alert_at: 80", "80", "alert_at: Expected a list."),
        ("max_usd: 1, alert_at: [80, 101]", "101", "alert_at[1]: Use 100 or less."),
        ("max_usd: 1, agents: [a, 'b c']", "[a,", "agents: Give agents' names"),
        ("max_calls_per_tool: {a.b: x}", "x}", "max_calls_per_tool.a.b: Use a whole number"),
        ("max_usd: 1, top_ups: [{max_usd: 1}]", "{max_usd", "top_ups[0].expires_at: This is required."),
        ("max_usd: 1, top_ups: [{max_usd: 1, expires: x}]", "expires", 'Did you mean "expires_at"?'),
        ("max_usd: 1, top_ups: [{max_usd: 1, expires_at: 2030-02-30}]", "2030", "a time that exists"),
        ("per: agent", "{name", "policies[0]: Set at least one of max_usd"),
    ],
)
def test_a_mistake_is_placed_and_explained(fields, culprit, words):
    text = budget(fields)
    [mistake] = mistakes_in(text)
    assert mistake.startswith(f"f:3:{text.splitlines()[2].index(culprit) + 1}: ")
    assert words in mistake
    assert not Tenant.objects.exists()


def test_one_run_reports_the_mistakes_of_every_policy_and_quotes_no_value():
    found = mistakes_in(
        file_with(
            "{name: a, kind: budgets}",
            "{name: b, kind: rate, per: sk-secret, max_requests: sk-secret, api_key: sk-secret}",
            "{kind: loop}",
            "loop",
        )
    )
    assert [mistake.split(":")[1] for mistake in found] == ["3", "4", "4", "4", "5", "6"]
    assert 'Did you mean "budget"?' in found[0]
    assert "sk-secret" not in str(found)


def test_a_kind_cannot_change_under_its_name():
    apply(budget("max_usd: 1"))
    [mistake] = mistakes_in(file_with("{name: p, kind: loop}"), prune=True)
    assert "policies[0].kind:" in mistake
    assert "is of kind budget, which cannot change" in mistake


def arguments(schema):
    return file_with(f"{{name: p, kind: arguments, tools: [t], schema: {schema}}}")


def test_a_schemas_values_are_typed_as_yaml_1_2_types_them():
    apply(arguments("{enum: [1, '1', 1.5, 1e30, true, 'true', no, null, 2030-01-31, '1e3', !!str 2]}"))
    expected = [1, "1", 1.5, 10**30, True, "true", "no", None, "2030-01-31", "1e3", "2"]
    assert json.dumps(spec_of().schema["enum"]) == json.dumps(expected)


def test_true_in_place_of_1_is_a_change():
    version = apply(arguments("{const: 1}")).version
    assert apply(arguments("{const: true}")).version == version + 1


TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
AWKWARD = st.sampled_from(
    ["1e3", "tRUE", "null", "~", "", "<<", "=", "1_000", ".5", "*", " a ", "\x85", "0x1"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXTS | AWKWARD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS | AWKWARD, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(JSON)
def test_any_json_in_a_schema_survives_an_export(value):
    apply("tenant: acme")
    with editing(COMMAND_LINE, Tenant.objects.get()) as edit:
        policies.save_policy(
            edit, name="p", kind="arguments", spec={"tools": ["t"], "schema": {"const": value}}
        )
    assert apply(exported().encode()).changes == []


FIELDS = st.sampled_from(sorted({name for spec in KINDS.values() for name in fields_of(spec)} | {"holder"}))
ANYTHING = st.recursive(
    JSON, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=2), max_leaves=4
)


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(KINDS)), st.data())
def test_any_fields_are_read_or_refused_in_plain_words(kind, data):
    fields = data.draw(st.dictionaries(st.sampled_from(list(fields_of(KINDS[kind]))), ANYTHING, max_size=3))
    text = json.dumps(
        {"tenant": "acme", "policies": [{"name": "p", "kind": kind, **fields}]}, ensure_ascii=False
    )
    try:
        config = read_config(text.encode())
        mistakes, entries = config.findings.mistakes, config.policies.entries
    except InvalidConfig as error:
        mistakes, entries = error.mistakes, []
    assert bool(mistakes) != bool(entries)
    assert not [mistake for mistake in mistakes if "Expected `" in mistake.message]


def difference(text):
    return [line for change in apply(text).changes for line in describe_change(change)]


def test_the_difference_shows_zeros_empty_lists_and_defaults():
    apply(file_with("{name: b, kind: budget, max_usd: 1, period: day}"))
    assert difference(
        file_with("{name: b, kind: budget, max_turns: 0}", "{name: m, kind: models, allow: []}")
    ) == [
        "~ policy b",
        "    max_turns: (default) -> 0",
        "    max_usd: 1 -> (default)",
        "    period: day -> (default)",
        "+ policy m",
        "    kind: models",
        "    mode: enforce",
        "    allow: []",
    ]


def test_the_difference_of_a_long_list_is_its_changed_items():
    text = file_with("{name: p, kind: tools, deny: [a, b, c, d, e, f]}")
    apply(text)
    assert difference(text.replace("c,", "x,")) == ["~ policy p", "    deny: - c", "    deny: + x"]


ASK = "{name: ask, kind: authzen, backend: pdp}"


@pytest.mark.parametrize(
    ("backends", "words"),
    [("", 'There is no backend "pdp"'), (POINT.replace("authzen", "mcp"), "Name one of kind authzen")],
)
def test_an_authzen_policy_needs_a_decision_point(backends, words):
    [mistake] = mistakes_in(file_with(ASK, rest=backends))
    assert "policies[0].backend:" in mistake
    assert words in mistake


def test_a_decision_point_stays_while_a_policy_asks_it():
    apply(file_with(ASK, rest=POINT))
    assert "--prune would remove" in mistakes_in(file_with(ASK), prune=True)[0]
    repurposed = POINT.replace("authzen", "mcp")
    for text in (f"tenant: acme\n{repurposed}", file_with(ASK, rest=repurposed)):
        assert 'The policy "ask" asks "pdp"' in mistakes_in(text)[0]
    assert summary(apply("tenant: acme", prune=True)) == ["removed policy ask", "removed backend pdp"]


def test_policies_are_limited_in_number_and_size(monkeypatch):
    assert "at most 1,000 policies" in mistakes_in(file_with(*["{}"] * 1001))[0]
    long = f"{{description: {'x' * 40_000}}}"
    large = [f"{{name: p{n}, kind: arguments, tools: [t], schema: {long}}}" for n in range(27)]
    assert "at most 1 MiB together" in mistakes_in(file_with(*large))[0]
    monkeypatch.setattr(policies, "MAX_POLICIES", 2)
    apply(budget("max_usd: 1"))
    assert "policies: A tenant may have" in mistakes_in(file_with("{name: other, kind: loop}"))[0]


def test_unchanged_policies_cost_no_query_each():
    def queries_for(count):
        text = file_with(*(f"{{name: p{n}, kind: budget, per: subject, max_usd: 1}}" for n in range(count)))
        apply(text)
        with CaptureQueriesContext(connection) as queries:
            apply(text)
        return len(queries)

    assert queries_for(1) == queries_for(20)


def test_an_agents_team_is_set_exported_and_cleared():
    apply("tenant: acme\nagents: [{name: bot, team: support}]")
    assert "team: support" in exported()
    assert difference("tenant: acme\nagents: [{name: bot}]") == ["~ agent bot", "    team: support -> (none)"]


def test_a_new_tenant_watches_for_loops_however_it_is_made():
    assert difference("tenant: acme") == ["+ policy loop-watch", "    kind: loop", "    mode: observe"]
    assert [policy.describe() for policy in Policy.active(create_tenant(COMMAND_LINE, slug="other"))] == [
        active()["loop-watch"].describe()
    ]


@pytest.mark.parametrize("prune", [False, True])
def test_a_file_that_never_speaks_of_policies_leaves_the_starter(prune):
    apply("tenant: acme", prune=prune)
    again = apply("tenant: acme", prune=prune)
    assert (again.changes, again.unlisted, list(active())) == ([], [], ["loop-watch"])


def test_a_file_with_policies_prunes_the_starter_and_it_stays_away():
    text = budget("max_usd: 1")
    assert apply(text).unlisted == apply(text).unlisted == ["policy loop-watch"]
    assert summary(apply(text, prune=True)) == ["removed policy loop-watch"]
    assert apply("tenant: acme").changes == []


@pytest.mark.parametrize(
    ("entry", "prune"),
    [("{name: p, kind: loop}", True), ("{name: loop-watch, kind: rate, max_requests: 1}", False)],
)
def test_a_new_tenant_gets_no_starter_that_its_file_would_undo(entry, prune):
    assert len(apply(file_with(entry), prune=prune).changes) == len(active()) == 1
    assert apply(file_with(entry), prune=prune).changes == []


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ("policies", "budgets", "rules", "guardrails"))]
)
def test_a_documented_policy_can_be_pasted_at_the_end_of_an_export(page):
    apply("tenant: acme\n" + POINT)
    exported = export_config(Tenant.objects.get(slug="acme"))
    for entries in examples_in(page):
        assert apply(exported + entries, prune=True).changes
        assert apply(exported + entries).changes == []
        assert apply(export_config(Tenant.objects.get(slug="acme")), prune=True).changes == []
    [mistake] = mistakes_in(f"{exported}policies:\n{entries}")
    assert mistake.endswith("Put the items of both under that one.")
