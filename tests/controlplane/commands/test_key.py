from datetime import UTC, datetime, timedelta

import pytest

from tenants.keys import DEFAULT_SCOPES, key_hash
from tenants.models import AgentKey, RestKey


@pytest.fixture
def key(run):
    for tenant in ("acme", "other"):
        run("apply", "-", stdin=f"tenant: {tenant}\nagents: [{{name: support-bot}}]")
    return lambda action, *options, tenant="acme": run("key", action, "--tenant", tenant, *options)


def stored(model, result):
    return model.unscoped.get(hash=key_hash(result.out.removesuffix("\n").encode()))


def test_stdout_is_the_agent_key_alone_and_scopes_add_to_the_defaults(key):
    result = key("create", "--agent", "support-bot", "--subject", "customer-7", "--scope", "session:content")
    row = stored(AgentKey, result)
    assert (row.subject, set(row.scopes)) == ("customer-7", {*DEFAULT_SCOPES, "session:content"})


@pytest.mark.parametrize("role", ["owner", "admin", "auditor"])
def test_a_rest_key_has_its_role(key, role):
    assert stored(RestKey, key("create", "--role", role)).role == role


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--agent", "suport-bot"], 'Did you mean "support-bot"?'),
        (
            ["--agent", "support-bot", "--scope", "sesion:content"],
            '--scope: There is no scope "sesion:content"',
        ),
        (["--agent", "support-bot", "--subject", "a\nb"], "--subject: Use no control characters."),
        (["--agent", "\udcff"], "not valid text"),
        (["--role", "admin", "--subject", "s"], "go with --agent"),
        (["--role", "admin", "--agent", "support-bot"], "not allowed with"),
        (["--agent", "support-bot", "--member", "a@example.com"], "--member: No active member"),
        (["--agent", "support-bot", "--expires", "2001-01-01"], "--expires: This time has passed."),
        (["--agent", "support-bot", "--expires", "soon"], "such as 90d"),
        (["--agent", "support-bot", "--no-default-scopes"], "at least one --scope"),
        ([], "--agent --role is required"),
    ],
)
def test_a_wrong_request_makes_no_key(key, options, message):
    result = key("create", *options)
    assert message in result.error
    assert (result.out, AgentKey.unscoped.count(), RestKey.unscoped.count()) == ("", 0, 0)


def test_keys_are_listed_without_their_secret_and_revoked_by_id_or_by_themselves(key):
    agent_key = key("create", "--agent", "support-bot").out.strip()
    rest_key = key("create", "--role", "auditor").out.strip()
    listing = key("list").out
    assert agent_key not in listing
    _, agent_row, rest_row = listing.splitlines()
    assert "support-bot" in agent_row
    assert "auditor" in rest_row

    assert "is revoked" in key("revoke", agent_row.split()[0]).out
    assert "is revoked" in key("revoke", rest_key).out
    assert "was already revoked" in key("revoke", agent_key).out
    assert len(key("list").out.splitlines()) == 1


def test_another_tenants_key_is_as_missing(key):
    created = key("create", "--agent", "support-bot", tenant="other")
    for name in (created.out.strip(), f"agent-{stored(AgentKey, created).pk}", "agent-" + "9" * 30):
        assert key("revoke", name).error.startswith("There is no such key.")
    assert stored(AgentKey, created).retired_at is None


def test_options_that_do_not_go_together_are_a_wrong_call(install):
    options = ("--tenant", "acme", "--role", "admin", "--subject", "s")
    assert install.run("key", "create", *options, check=False).returncode == 2


def test_a_key_can_be_narrow_and_short_lived(key):
    options = ("--no-default-scopes", "--scope", "tool:github__*", "--team", "red", "--expires", "30d")
    row = stored(AgentKey, key("create", "--agent", "support-bot", *options))
    assert (row.scopes, row.team) == (["tool:github__*"], "red")
    assert round((row.expires_at - row.created_at) / timedelta(days=1)) == 30
    dated = stored(AgentKey, key("create", "--agent", "support-bot", "--expires", "2999-01-31T02:00+02:00"))
    assert dated.expires_at == datetime(2999, 1, 31, tzinfo=UTC)
    assert "2999-01-31T00:00Z" in key("list").out


def test_rotating_prints_a_key_with_as_long_a_life(key):
    created = key("create", "--agent", "support-bot", "--expires", "30d")
    new = stored(AgentKey, key("rotate", created.out.strip(), "--overlap", "2h"))
    old = stored(AgentKey, created)
    assert round((new.expires_at - new.created_at) / timedelta(hours=1)) == 30 * 24
    assert round((old.expires_at - new.created_at) / timedelta(minutes=1)) == 120
    assert "--overlap: Choose" in key("rotate", f"agent-{new.pk}", "--overlap", "91d").error
    assert "Only agent keys" in key("rotate", key("create", "--role", "admin").out.strip()).error
