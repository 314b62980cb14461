import json
from decimal import Decimal

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tenants.config_file.exporting import export_config
from tenants.config_file.findings import InvalidConfig
from tenants.models import Tenant
from tenants.snapshot import load_snapshot
from tests.tenants.config_file.support import SAMPLE, apply

pytestmark = pytest.mark.django_db
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))

names = st.sampled_from(["no", "null", "1.10", "0123", "1e3"]) | st.from_regex(
    r"[A-Za-z0-9]{1,6}", fullmatch=True
)
model_names = (
    names
    | st.sampled_from(["*", "~", "<<", "---", "a:", "#a", "&a", "!a", "="])
    | st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1, max_size=8)
)
amounts = st.decimals(min_value=0, max_value=10_000, places=9).map(lambda amount: str(abs(amount)))
prices = st.fixed_dictionaries({"input": amounts, "output": amounts}, optional={"cache_write": amounts})


@st.composite
def documents(draw):
    tool, *providers = draw(st.lists(names, min_size=2, max_size=4, unique=True))
    target = st.fixed_dictionaries({"backend": st.sampled_from(providers)}, optional={"model": model_names})
    model = st.fixed_dictionaries(
        {"name": model_names, "targets": st.lists(target, min_size=1, max_size=3)}, optional={"price": prices}
    )
    agent = st.fixed_dictionaries(
        {"name": names}, optional={"backends": st.just([tool]), "allow_unsigned": st.booleans()}
    )
    return {
        "tenant": "acme",
        "backends": [
            {"name": name, "kind": "mcp" if name == tool else "openai", "url": "https://example.com/v1"}
            for name in (tool, *providers)
        ],
        "models": draw(st.lists(model, max_size=4, unique_by=lambda entry: entry["name"])),
        "agents": draw(st.lists(agent, max_size=3, unique_by=lambda entry: entry["name"])),
    }


@settings(seeded, max_examples=40)
@given(documents())
def test_what_is_applied_is_stored_exactly_and_exports_as_a_no_op(document):
    with transaction.atomic():
        apply(json.dumps(document))
        tenant = Tenant.objects.get()
        for model in document["models"]:
            stored = load_snapshot(tenant)
            routes = stored.routes | {route.name: route for _, route in stored.patterns}
            route = routes[model["name"]]
            assert (route.price or {}) == {
                part: Decimal(text) for part, text in model.get("price", {}).items()
            }
            assert [(target.backend.name, target.model) for target in route.targets] == [
                (target["backend"], target.get("model", "")) for target in model["targets"]
            ]
        assert apply(export_config(tenant), prune=True).changes == []
        transaction.set_rollback(True)


fragments = st.binary(max_size=3) | st.sampled_from(
    [
        b": ",
        b"- ",
        b"\n",
        b"[",
        b"]",
        b"{",
        b"}",
        b"&a ",
        b"*a ",
        b"<<: ",
        b"~",
        b'"',
        b'"\\ud800"',
        b"? ",
        b"!",
    ]
)


@settings(seeded, max_examples=250)
@given(
    st.lists(st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 12), fragments), min_size=1, max_size=3)
)
def test_a_damaged_file_applies_or_is_refused_with_a_place_inside_it(damage):
    source = SAMPLE.encode()
    for start, length, fragment in damage:
        source = source[:start] + fragment + source[start + length :]
    try:
        apply(source, dry_run=True)
    except InvalidConfig as error:
        lines = [mistake.place.line for mistake in error.mistakes]
    else:
        lines = [1]
    assert 1 <= min(lines) <= max(lines) <= len(source.splitlines()) + 1
    assert not Tenant.objects.exists()
