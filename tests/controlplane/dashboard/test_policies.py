"""The policies' list, gallery and editor."""

import html
import re
from datetime import UTC
from decimal import Decimal

from django.template.loader import render_to_string
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from msgspec import inspect

from controlplane.dashboard.policies.form import PolicyForm
from controlplane.dashboard.policies.wording import summary
from gateway.models import Session
from tenants.actions.editing import as_json, editing
from tenants.actions.policies import save_policy
from tenants.models import Change, Member, Policy
from tenants.policies.argument_rules import rules_of, schema_of
from tenants.policies.kinds import KINDS, read_spec, spec_fields
from tenants.policies.reading import InvalidSpec, read_written
from tenants.policies.shapes import fields_of, shape_of
from tenants.policies.templates import TEMPLATES
from tenants.roles import COMMAND_LINE
from tests.support.html_forms import as_submitted

LIST = "/tenants/acme/policies/"

WORDS = st.sampled_from(["a", "b", "refund.amount", "a-b", "1", "true", "null"])
AWKWARD = st.sampled_from(
    ["", " a ", "a,b", '"a"', "[]", "a\nb", "\na", "a\r\nb", "a\u2028b", "\t", "<b>&amp;", "é", "x*", "1e3"]
)
NUMBERS = st.sampled_from([0, 1, 500, 0.1, 1e-7, 2.5, 10**20, -3])
LEAVES = st.fixed_dictionaries(
    {},
    optional={
        "type": st.sampled_from(["number", "integer", "string", "object", ["string", "null"]]),
        "maximum": NUMBERS,
        "exclusiveMinimum": NUMBERS,
        "maxLength": st.integers(0, 9),
        "enum": st.lists(WORDS | AWKWARD | NUMBERS, min_size=1, max_size=2),
        "not": st.just({"enum": ["a"]}),
        "pattern": st.sampled_from(["^a+$", " a", "", "a\n"]),
    },
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.fixed_dictionaries(
        {"properties": st.dictionaries(WORDS | AWKWARD, inner | st.booleans(), max_size=3)},
        optional={
            "type": st.just("object"),
            "required": st.lists(WORDS, unique=True, max_size=2),
            "additionalProperties": st.just(False),
        },
    ),
    max_leaves=4,
)


def values_of(shape):
    wanted = shape.type
    match wanted:
        case _ if shape.look.is_schema:
            return SCHEMAS
        case inspect.StructType():
            return fields_for(wanted.cls)
        case inspect.ListType():
            return st.lists(
                values_of(shape_of(wanted.item_type)), min_size=wanted.min_length or 0, max_size=3
            )
        case inspect.DictType():
            return st.dictionaries(WORDS, values_of(shape_of(wanted.value_type)), max_size=2)
        case inspect.LiteralType():
            return st.sampled_from(wanted.values)
        case inspect.BoolType():
            return st.booleans()
        case inspect.IntType():
            return st.integers(wanted.ge, wanted.le)
        case inspect.DecimalType():
            return st.decimals(0, 10**9, places=6) | st.just(Decimal(0))
        case inspect.DateTimeType():
            return st.datetimes(timezones=st.just(UTC))
    return WORDS | AWKWARD


@st.composite
def fields_for(draw, spec):
    """Valid fields for any spec. Each is tried in turn, and kept if the spec takes it."""

    def is_valid(fields):
        try:
            read_written(spec, fields)
        except InvalidSpec:
            return False
        return True

    fields = dict(LEAST.get(spec.__name__, {}))
    for name, field in fields_of(spec).items():
        tried = fields | {name: draw(values_of(field.shape))}
        alone = {key: value for key, value in tried.items() if key == name or fields_of(spec)[key].required}
        fields = next(filter(is_valid, (tried, alone)), fields)
    assume(is_valid(fields))
    return fields


TOOLS = {"tools": ["a"]}
LEAST = {
    "Budget": {"per": "agent", "max_usd": 1},
    "Adjustment": {"max_usd": 1},
    "TopUp": {"max_usd": 1, "expires_at": "2030-01-01"},
    "Payout": TOOLS | {"argument": "a", "max": 1},
    "Arguments": TOOLS | {"schema": {}},
    "Mission": {"intents": {"a": ["a"]}, "allow": []},
    "Authzen": {"backend": "a"},
    "Approval": TOOLS | {"approvers": ["a@example.com"]},
    "Condition": {"argument": "a", "above": 1},
    "Guardrail": {"detectors": ["card"]},
    "Models": {"deny": ["a"]},
    "Tools": {"deny": ["a"]},
}


def resubmitted(kind, spec):
    page = render_to_string("spec_forms/fields.html", {"form": PolicyForm(spec=KINDS[kind], value=spec)})
    form = PolicyForm(as_submitted(page) | {"name": "p", "mode": "enforce"}, spec=KINDS[kind])
    assert form.is_valid(), [(each.name, each.errors) for each in form.controls.walk() if each.errors]
    return form.cleaned_data["spec"]


@settings(max_examples=80, suppress_health_check=list(HealthCheck))
@given(st.one_of([st.tuples(st.just(kind), fields_for(spec)) for kind, spec in KINDS.items()]))
def test_any_policy_comes_back_from_its_form_as_it_was(drawn):
    kind, fields = drawn
    stored = spec_fields(read_written(KINDS[kind], fields))
    spec = read_spec(kind, stored)
    assert as_json(spec_fields(resubmitted(kind, spec))) == as_json(stored)
    assert summary(spec).endswith(".")


@settings(max_examples=50, suppress_health_check=list(HealthCheck))
@given(SCHEMAS)
def test_any_schema_comes_back_from_its_rules_as_it_was(schema):
    spec = read_written(KINDS["arguments"], TOOLS | {"schema": schema})
    assert as_json(resubmitted("arguments", spec).schema) == as_json(spec.schema)


def test_rules_say_the_common_cases_and_the_box_only_the_rest():
    amount = {"type": "integer", "maximum": 5, "multipleOf": 5}
    refund = {"type": "object", "required": ["amount"], "properties": {"amount": amount}}
    # With no type, text would pass this maximum. A rule would say more than the schema does.
    others = {"loose": {"maximum": 1}, "force": False, "to": {"enum": ["EUR"]}}
    schema = {"required": ["refund"], "properties": {"refund": refund, **others}}
    rules = rules_of(schema)
    assert [(rule.argument, rule.test) for rule in rules.rules] == [
        ("refund", "required"),
        ("refund.amount", "required"),
        ("refund.amount", "integer"),
        ("refund.amount", "maximum"),
        ("force", "absent"),
        ("to", "enum"),
    ]
    rest = {"refund": {"properties": {"amount": {"multipleOf": 5}}}, "loose": {"maximum": 1}}
    assert rules.rest == {"properties": rest}
    assert schema_of(rules.rules, rules.rest) == schema


def opened(client, path):
    page = client.get(path)
    assert page.status_code == 200
    return as_submitted(page.text)


def test_every_template_can_be_added_and_then_saved_unchanged(acme, owner, rest):
    links = re.findall(r'href="(\?kind=[^"]+)"', owner.get(f"{LIST}new/").text)
    assert len(links) == len(TEMPLATES) + len(KINDS)
    for link in map(html.unescape, links):
        fields = opened(owner, f"{LIST}new/{link}")
        if "template" in link:
            assert owner.post(f"{LIST}new/{link}", fields).status_code == 302, link
    overrides = [{"holder": f"user-{number}", "max_usd": number} for number in range(400)]
    with editing(COMMAND_LINE, acme) as edit:
        save_policy(
            edit, name="new", kind="budget", spec={"per": "subject", "max_usd": 1, "overrides": overrides}
        )
    changes = Change.of(acme).count()
    for name in (*TEMPLATES, "loop-watch", "new"):
        assert owner.post(f"{LIST}edit/{name}/", opened(owner, f"{LIST}edit/{name}/")).status_code == 302
    assert Change.of(acme).count() == changes

    listing = owner.get(LIST).text
    assert "Allows $25 a day for each agent." in listing
    assert "Asks owner@example.com before a call to *__*refund* when amount is above 100." in listing
    assert "small-refunds" not in owner.get(f"{LIST}?kind=budget").text
    assert [each["policy"]["name"] for each in rest.get("policy-templates/").json()["results"]] == [
        *TEMPLATES
    ]

    assert owner.post(f"{LIST}remove/new/").status_code == 302
    assert not Policy.active(acme).filter(name="new").exists()


def rows(name, *items):
    fields = {f"spec.{name}.r{n}.{key}": value for n, item in enumerate(items) for key, value in item.items()}
    return fields | {f"spec.{name}": [f"r{n}" for n in range(len(items))]}


def test_a_mistake_shows_at_its_field_and_nothing_typed_is_lost(acme, owner):
    budget = {"spec.per": "agent", "spec.max_usd": "5"}
    bot, tools = {"holder": "bot", "max_usd": "1"}, {"spec.tools": "tools__pay"}
    bound = {"argument": "a", "test": "maximum", "number": "1"}
    for kind, typed, place, words in [
        ("budget", {"spec.max_usd": "$5"}, "max_usd", "no currency"),
        ("budget", budget | {"spec.alert_at": "50\r\n\r\n200"}, "alert_at", "Line 3: Use 100 or less"),
        ("budget", budget | rows("overrides", {}, bot, bot), "overrides.r2.holder", "a different one"),
        (
            "budget",
            budget | rows("overrides", bot | {"max_tokens": "9"}),
            "overrides.r0.max_tokens",
            "“Tokens”",
        ),
        ("budget", budget | rows("top_ups", bot), "top_ups.r0.expires_at", "required"),
        ("budget", rows("max_calls_per_tool", {"_key": "a"}), "max_calls_per_tool.r0._value", "required"),
        ("tools", {"spec.deny": "a, b"}, "deny", "one item a line"),
        ("tools", {"spec.allow": "a", "spec.allow:empty": "on"}, "allow", "untick"),
        ("guardrail", rows("patterns", {"_key": "a", "_value": "("}), "patterns.r0._value", "RE2"),
        ("guardrail", rows("patterns", *[{"_key": "a", "_value": "b+c"}] * 2), "patterns.r1._key", "already"),
        ("approval", tools | {"spec.approvers": "who@example.com"}, "approvers", "not a member"),
        ("approval", {"spec.approvers": "owner@example.com"}, "tools", "at least one tool"),
        (
            "approval",
            tools | {"spec.approvers": "owner@example.com"} | rows("when", {"argument": "a"}),
            "when.r0.above",
            "required",
        ),
        ("authzen", {"spec.backend": "openai"}, "backend", "kind authzen"),
        (
            "arguments",
            tools | rows("schema.rules", bound | {"number": ""}),
            "schema.rules.r0.number",
            "required",
        ),
        (
            "arguments",
            tools | rows("schema.rules", bound, bound | {"number": "2"}),
            "schema.rules.r1",
            "conflicts",
        ),
        ("arguments", tools | {"spec.schema.rest:yaml": "maxium: 1"}, "schema.rest", '"maximum"'),
    ]:
        page = owner.post(f"{LIST}new/?kind={kind}", {"name": "p", "mode": "observe"} | typed)
        assert page.status_code == 400, place
        marked = {each.name: each.errors for each in page.context["form"].controls.walk() if each.errors}
        assert list(marked) == [f"spec.{place}"]
        assert words in html.unescape(page.text), marked
        kept = as_submitted(page.text)
        assert all(kept[name] == [value] for name, value in typed.items() if isinstance(value, str))
    assert not Policy.active(acme).filter(name="p").exists()


def test_a_rule_that_matches_nothing_is_saved_with_a_warning(acme, owner):
    typed = {"name": "typo", "mode": "enforce", "spec.deny": "tols__delete", "agents": "bot"}
    owner.post(f"{LIST}new/?kind=tools", typed)
    for path in (LIST, LIST, f"{LIST}edit/typo/"):
        assert 'No tool backend matches "tols". Did you mean "tools"?' in html.unescape(owner.get(path).text)


def test_a_trial_keeps_the_form_saves_nothing_and_shows_no_content_without_leave(acme, signed_in, recorder):
    session = recorder.call("<b>chat", [{"role": "user", "content": "Write to ann@example.com"}])
    admin, path = signed_in("admin"), f"{LIST}new/?kind=guardrail"
    typed = {"name": "", "mode": "observe", "spec.detectors": "email", "try": "yes"}
    page = admin.post(path, typed).text
    assert f"/sessions/{session.id}/?from=1#event-1" in page
    assert "&lt;b&gt;chat" in page
    assert as_submitted(page)["spec.detectors"] == ["email"]
    assert not Policy.active(acme).filter(kind="guardrail").exists()
    Session.of(acme).update(state=Session.State.QUARANTINED)
    assert "among those that a trial could read" in admin.post(path, typed).text

    Member.of(acme).filter(role="admin").update(read_content=False)
    page = admin.post(path, typed, headers={"HX-Request": "true"}).text
    assert "which you may not do" in page
    assert str(session.id) not in page
