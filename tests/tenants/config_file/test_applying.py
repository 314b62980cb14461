from dataclasses import replace
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tenants.actions import agents
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.config_file.exporting import export_config
from tenants.models import AgentKey, Change, Revocation, Tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot
from tests.tenants.config_file.support import PROVIDER_KEY, SAMPLE, apply, mistakes_in, summary

pytestmark = pytest.mark.django_db


def snapshot():
    return load_snapshot(Tenant.objects.get(slug="acme"))


def test_a_new_tenant_gets_what_the_file_says():
    assert apply(SAMPLE).tenant_is_new
    route = snapshot().route_for("fast")
    [target] = route.targets
    assert (target.backend.api_key, target.model) == (PROVIDER_KEY, "gpt-4o-mini")
    assert route.price == {
        "input": Decimal("0.15"),
        "cached_input": Decimal("0.075"),
        "output": Decimal("0.6"),
    }


def test_applying_again_raises_no_version():
    first, rows = apply(SAMPLE), Change.unscoped.count()
    second = apply(SAMPLE, prune=True)
    assert (second.changes, second.version, Change.unscoped.count()) == ([], first.version, rows)


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("example.com/v1", "example.com/v2", "changed backend openai"),
        ("gpt-4o-mini", "gpt-4o", "changed model fast"),
        ("cached_input: 0.075, ", "", "changed model fast"),
        ("[github]", "[]", "changed agent support-bot"),
        ("false", "true", "changed agent support-bot"),
    ],
)
def test_an_edit_changes_only_its_object_and_raises_one_version(old, new, change):
    version = apply(SAMPLE).version
    outcome = apply(SAMPLE.replace(old, new))
    assert (summary(outcome), snapshot().version) == ([change], version + 1)


def test_a_late_mistake_undoes_the_changes_before_it():
    apply(SAMPLE)
    before = snapshot()
    mistakes_in(SAMPLE.replace("gpt-4o-mini", "gpt-4o") + "  - name: not valid\n", {"PROVIDER_KEY": "new"})
    assert replace(snapshot(), policies=before.policies) == before


def test_a_dry_run_tells_what_a_real_one_does():
    planned = apply(SAMPLE, dry_run=True)
    assert not Tenant.objects.exists()
    assert summary(planned) == summary(apply(SAMPLE))


def test_what_the_file_lacks_stays_and_can_be_referred_to():
    apply(SAMPLE)
    outcome = apply("tenant: acme\nmodels: [{name: slow, targets: [{backend: openai}]}]")
    assert summary(outcome) == ["added model slow"]
    assert outcome.unlisted == ["backend github", "backend openai", "model fast", "agent support-bot"]


def test_pruning_removes_it_with_its_keys_and_spares_other_tenants():
    apply(SAMPLE)
    apply(SAMPLE.replace("acme", "other"))
    with editing(COMMAND_LINE, Tenant.objects.get(slug="acme")) as edit:
        create_agent_key(edit, agent="support-bot")
    apply("tenant: acme", prune=True)
    assert (snapshot().backends, snapshot().routes, snapshot().principals) == ({}, {}, {})
    assert apply(SAMPLE.replace("acme", "other")).changes == []


def test_pruning_refuses_to_remove_a_backend_that_the_file_uses():
    apply(SAMPLE)
    [mistake] = mistakes_in("tenant: acme\nmodels: [{name: fast, targets: [{backend: openai}]}]", prune=True)
    assert '--prune would remove the backend "openai"' in mistake


def test_a_backend_can_change_purpose_in_the_file_that_moves_its_users():
    apply(SAMPLE)
    apply("""
        tenant: acme
        backends: [{name: github, kind: openai, url: "https://mcp.example.com/v1"}]
        models: [{name: fast, targets: [{backend: github}]}]
        agents: [{name: support-bot}]
    """)
    assert snapshot().routes["fast"].targets[0].backend.name == "github"


@pytest.mark.parametrize("variables", [{}, {"PROVIDER_KEY": ""}])
def test_an_unset_variable_keeps_the_stored_key(variables):
    apply(SAMPLE)
    assert apply(SAMPLE, variables).changes == []
    assert snapshot().backends["openai"].api_key == PROVIDER_KEY


def test_a_backend_with_no_variable_keeps_the_stored_key():
    apply(SAMPLE)
    apply(SAMPLE.replace("    api_key_env: PROVIDER_KEY\n", ""))
    assert snapshot().backends["openai"].api_key == PROVIDER_KEY


def test_a_new_value_in_the_variable_replaces_the_key():
    apply(SAMPLE)
    [change] = apply(SAMPLE, {"PROVIDER_KEY": "sk-new\n"}).changes
    assert change.secret_changed
    assert snapshot().backends["openai"].api_key == "sk-new"


def test_a_stored_key_does_not_follow_its_backend_to_another_server():
    apply(SAMPLE)
    [mistake] = mistakes_in(SAMPLE.replace("llm.example.com", "other.example.com"), {})
    assert "api_key_env: The URL now names another server" in mistake


def test_an_unchanged_file_costs_the_same_few_queries_at_any_size():
    def queries_for(count):
        text = SAMPLE + "".join(f"  - {{name: a{n}, backends: [github]}}\n" for n in range(count))
        apply(text)
        with CaptureQueriesContext(connection) as queries:
            apply(text)
        return len(queries)

    assert queries_for(1) == queries_for(40)


def test_an_export_names_the_variable_and_holds_no_secret():
    apply(SAMPLE)
    exported = export_config(Tenant.objects.get())
    assert "api_key_env: PROVIDER_KEY" in exported
    assert PROVIDER_KEY not in exported
    assert apply(exported, {}, prune=True).changes == []


def test_new_and_changed_agents_are_saved_in_a_few_queries_and_logged_as_stored(monkeypatch):
    monkeypatch.setattr(agents, "CHUNK_SIZE", 50)
    apply(SAMPLE + "".join(f"  - {{name: a{n}, backends: [github]}}\n" for n in range(60)))
    text = SAMPLE + "".join(f"  - {{name: a{n}, allow_unsigned: true}}\n" for n in range(120))
    with CaptureQueriesContext(connection) as queries:
        changes = apply(text).changes
    assert len(queries) < 60
    assert [change.verb for change in changes] == ["changed"] * 60 + ["added"] * 60
    assert changes[0].before == {"name": "a0", "backends": ["github"], "allow_unsigned": False}
    assert changes[0].after == {"name": "a0", "backends": [], "allow_unsigned": True}
    assert apply(text).changes == []


def test_pruned_agents_go_in_a_few_queries_each_with_its_own_keys(monkeypatch):
    monkeypatch.setattr(agents, "CHUNK_SIZE", 50)
    apply(SAMPLE + "".join(f"  - {{name: a{n}, backends: [github]}}\n" for n in range(60)))
    tenant = Tenant.objects.get(slug="acme")
    with editing(COMMAND_LINE, tenant) as edit:
        keys = {name: [create_agent_key(edit, agent=name)[0].pk] for name in ("a0", "a1", "a9")}
    with CaptureQueriesContext(connection) as queries:
        changes = apply(SAMPLE, prune=True).changes
    assert len(queries) < 60
    removed = {change.name: change.before for change in changes if change.kind == "agent"}
    assert removed["a0"] == {"name": "a0", "backends": ["github"], "allow_unsigned": False}
    revoked = dict(Revocation.of(tenant).values_list("target", "key_ids"))
    assert revoked == {f"a{n}": [] for n in range(60)} | keys
    assert removed.keys() == revoked.keys()
    assert not AgentKey.active(tenant).exists()
    assert apply(SAMPLE, prune=True).changes == []
