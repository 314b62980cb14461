from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from threading import Barrier

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.db.models.signals import pre_save

from tenants.actions.agents import retire_agent, save_agent
from tenants.actions.backends import retire_backend, save_backend
from tenants.actions.editing import editing, refuse_if_taken
from tenants.actions.keys import create_agent_key, create_rest_key, revoke_key
from tenants.actions.members import remove_member, save_member
from tenants.actions.routes import retire_route, save_route
from tenants.actions.tenants import allow_address, create_tenant, rename_tenant
from tenants.actions.users import change_user, create_user
from tenants.models import (
    Agent,
    AgentKey,
    Backend,
    Change,
    Member,
    ModelRoute,
    RestKey,
    Revocation,
    Tenant,
    User,
)
from tenants.roles import COMMAND_LINE, Actor, Role

OPENAI = {"name": "openai", "kind": "openai", "url": "https://api.example.com/v1"}
TOOLS = {"name": "tools", "kind": "mcp", "url": "https://mcp.example.com/mcp"}
FAST = {"name": "fast", "targets": [("openai", "")]}


@pytest.fixture
def tenant(db):
    tenant = create_tenant(COMMAND_LINE, slug="acme")
    with editing(COMMAND_LINE, tenant) as edit:
        for role in Role.values:
            save_member(edit, email=f"{role}@example.com", role=role)
        save_backend(edit, **OPENAI, api_key="sk-secret", api_key_env="OPENAI_API_KEY")
        save_backend(edit, **TOOLS)
        save_route(edit, **FAST)
        save_agent(edit, name="bot", backends=["tools"])
    return tenant


@pytest.fixture
def act(tenant):
    def run(action, *arguments, by=None, **values):
        with editing(member(tenant, by).as_actor() if by else COMMAND_LINE, tenant) as edit:
            return action(edit, *arguments, **values)

    return run


def member(tenant, who):
    return Member.of(tenant).get(user__email=f"{who}@example.com")


def test_one_edit_raises_the_version_once_and_logs_each_object(tenant):
    version = tenant.config_version
    with editing(member(tenant, "admin").as_actor(), tenant) as edit:
        save_agent(edit, name="one")
        save_agent(edit, name="bot")
    assert Tenant.objects.get().config_version == tenant.config_version == version + 1
    logged = Change.of(tenant).filter(version=version + 1).order_by("id")
    assert [(change.actor, str(change)) for change in logged] == [
        ("admin@example.com", "added agent one"),
        ("admin@example.com", "changed agent bot"),
    ]
    assert (logged[1].before["backends"], logged[1].after["backends"]) == (["tools"], [])


def test_saving_what_is_there_is_no_change(tenant, act):
    version = tenant.config_version
    act(save_backend, **OPENAI, api_key="sk-secret")
    act(save_route, **FAST)
    act(save_agent, name="bot", backends=["tools"])
    act(save_member, email="Owner@example.com", role="owner")
    act(rename_tenant, name="")
    assert tenant.config_version == version


def test_an_error_undoes_the_whole_edit(act):
    def two_steps(edit):
        save_member(edit, email="new@example.com", role="admin")
        save_agent(edit, name="not a name")

    logged = Change.unscoped.count()
    with pytest.raises(ValidationError):
        act(two_steps)
    assert not User.objects.filter(email="new@example.com").exists()
    assert Change.unscoped.count() == logged


@pytest.mark.parametrize(
    ("by", "action", "values"),
    [
        ("auditor", save_agent, {"name": "new"}),
        ("approver", save_agent, {"name": "new"}),
        ("admin", save_member, {"email": "admin@example.com", "role": "owner"}),
        ("admin", save_member, {"email": "owner@example.com", "role": "admin"}),
        ("admin", create_rest_key, {"role": "owner"}),
        ("owner", allow_address, {"host": "localhost", "port": 11434}),
    ],
)
def test_a_role_does_no_more_than_it_may(act, by, action, values):
    with pytest.raises(PermissionDenied):
        act(action, by=by, **values)


def test_an_owner_has_no_power_beyond_their_tenant(tenant):
    owner, other = member(tenant, "owner").as_actor(), create_tenant(COMMAND_LINE, slug="other")
    with pytest.raises(PermissionDenied), editing(owner, other):
        pass
    with pytest.raises(PermissionDenied):
        create_tenant(owner, slug="third")
    with pytest.raises(PermissionDenied):
        create_user(owner, email="new@example.com", is_operator=True)
    with pytest.raises(PermissionDenied):
        change_user(owner, member(tenant, "owner").user, is_active=True, is_operator=True)
    with pytest.raises(ValueError, match="another tenant"), editing(COMMAND_LINE, other) as edit:
        retire_route(edit, ModelRoute.active(tenant).get())


@pytest.mark.parametrize(
    ("action", "values", "field", "complaint"),
    [
        (save_backend, OPENAI | {"kind": "opneai"}, "kind", 'Did you mean "openai"'),
        (save_backend, OPENAI | {"kind": "mcp"}, "kind", 'The model "fast" uses'),
        (save_backend, TOOLS | {"kind": "openai"}, "kind", 'The agent "bot" is granted'),
        (save_backend, OPENAI | {"url": "https://user:pw@api.example.com"}, "url", "Leave out"),
        (save_backend, OPENAI | {"url": "https://other.example.com/v1"}, "api_key", "Enter the key again"),
        (save_backend, OPENAI | {"url": "http://api.example.com/v1"}, "api_key", "Enter the key again"),
        (save_backend, OPENAI | {"api_key": "two words"}, "api_key", "visible ASCII"),
        (save_backend, TOOLS | {"name": "a__b"}, "name", "single hyphens"),
        (save_route, FAST | {"name": ".."}, "name", "not dots alone"),
        (save_route, FAST | {"targets": []}, "targets", "1 to 16"),
        (save_route, FAST | {"targets": [("opnai", "")]}, "targets", 'Did you mean "openai"'),
        (save_route, FAST | {"targets": [("tools", "")]}, "targets", "of kind mcp"),
        (save_route, FAST | {"price": {"input": Decimal(1)}}, "price_output", "both input and output"),
        (save_agent, {"name": "bot", "backends": ["openai"]}, "backends", "not a tool backend"),
        (create_agent_key, {"agent": "bots"}, "agent", 'Did you mean "bot"'),
        (create_agent_key, {"agent": "bot", "scopes": ["root"]}, "scopes", "no scope"),
        (create_rest_key, {"role": "approver"}, "role", "not a valid choice"),
        (save_member, {"email": "nobody", "role": "admin"}, "email", "valid email"),
        (save_member, {"email": "owner@example.com", "role": "admin"}, "role", "last owner"),
        (allow_address, {"host": "localhost", "port": 0}, "port", "greater than"),
        (allow_address, {"host": "http://localhost", "port": 80}, "host", "only the host"),
        (allow_address, {"host": "localhost:11434", "port": 11434}, "host", "only the host"),
        (allow_address, {"host": "10.0.0.0/8", "port": 80}, "host", "only the host"),
        (save_backend, TOOLS | {"url": "https://mcp.example.com:0/mcp"}, "url", "Port out of range"),
    ],
)
def test_a_mistake_is_reported_on_its_field(act, action, values, field, complaint):
    with pytest.raises(ValidationError) as caught:
        act(action, **values)
    assert complaint in caught.value.message_dict[field][0]


def test_secrets_and_subjects_stay_out_of_the_log(tenant, act):
    act(save_backend, **OPENAI, api_key="sk-rotated")
    assert Change.of(tenant).latest("id").secret_changed
    _, secret = act(create_agent_key, agent="bot", subject="customer-7")
    log = str(list(Change.of(tenant).values()))
    assert not any(text in log for text in ("sk-secret", "sk-rotated", secret, "customer-7"))


def test_a_backend_that_moves_forgets_the_variable_of_its_key(act):
    act(save_backend, **TOOLS, api_key_env="TOOLS_KEY")
    assert act(save_backend, **TOOLS).api_key_env == "TOOLS_KEY"
    assert act(save_backend, **TOOLS | {"url": "https://other.example.com/mcp"}).api_key_env == ""


def test_retiring_a_backend_erases_its_key_and_frees_its_name(tenant, act):
    old = Backend.active(tenant).get(name="openai")
    with pytest.raises(ValidationError, match="Change that model first"):
        act(retire_backend, old)
    act(retire_route, ModelRoute.active(tenant).get())
    act(retire_backend, old)
    assert not Backend.of(tenant).get(pk=old.pk).has_api_key
    refuse_if_taken(Backend.active(tenant).filter(name="openai"), "name")
    assert act(save_backend, **OPENAI).pk != old.pk


def test_retiring_an_agent_revokes_its_keys(tenant, act):
    ids = [act(create_agent_key, agent="bot")[0].pk for _ in range(2)]
    agent = Agent.active(tenant).get()
    act(retire_agent, agent)
    act(retire_agent, agent)
    assert not AgentKey.active(tenant).exists()
    assert list(Revocation.of(tenant).values_list("kind", "target", "key_ids")) == [("agent", "bot", ids)]


def test_removing_twice_is_logged_once(tenant, act):
    key, _ = act(create_rest_key, role="auditor")
    act(revoke_key, key)
    version = tenant.config_version
    act(revoke_key, key)
    assert tenant.config_version == version


def test_the_last_owner_stays(tenant, act):
    with pytest.raises(ValidationError, match="last owner"):
        act(remove_member, member(tenant, "owner"))
    heir = act(save_member, email="admin@example.com", role="owner").user
    change_user(COMMAND_LINE, heir, is_active=False, is_operator=False)
    with pytest.raises(ValidationError, match="last owner"):
        act(remove_member, member(tenant, "owner"))
    change_user(COMMAND_LINE, heir, is_active=True, is_operator=False)
    act(remove_member, member(tenant, "owner"))
    assert Member.of(tenant).get(role="owner").user.email == "admin@example.com"


def test_rest_keys_fall_with_their_creator(tenant, act):
    act(create_rest_key, by="admin", role="admin")
    act(create_rest_key, by="admin", role="auditor")
    act(save_member, email="admin@example.com", role="auditor")
    assert [key.role for key in RestKey.active(tenant)] == ["auditor"]
    act(remove_member, member(tenant, "admin"))
    assert not RestKey.active(tenant).exists()


def test_an_operators_rest_keys_last_as_long_as_their_standing(tenant, act):
    user = member(tenant, "admin").user
    change_user(COMMAND_LINE, user, is_active=True, is_operator=True)
    with editing(Actor.operator("operator", user.pk), tenant) as edit:
        create_rest_key(edit, role="owner")
        create_rest_key(edit, role="auditor")
    act(save_member, email=user.email, role="auditor")
    assert RestKey.active(tenant).count() == 2
    change_user(COMMAND_LINE, user, is_active=True, is_operator=False)
    assert [key.role for key in RestKey.active(tenant)] == ["auditor"]
    assert Change.of(tenant).latest("id").verb == "removed"


def test_an_allowance_spells_its_host_as_urls_are_read(act):
    assert act(allow_address, host="[FD00::1]", port=80).host == "fd00::1"


@pytest.mark.django_db(transaction=True)
def test_two_tenants_add_the_same_new_person_at_once():
    tenants = [create_tenant(COMMAND_LINE, slug=slug) for slug in ("one", "two")]
    # SQLite runs one edit at a time, so only on PostgreSQL can both find no account.
    both_found_none = Barrier(2 if connection.vendor == "postgresql" else 1)

    def wait(**_):
        both_found_none.wait(30)

    def add(tenant):
        try:
            with editing(COMMAND_LINE, tenant) as edit:
                return save_member(edit, email="new@example.com", role="admin").user
        finally:
            connection.close()

    pre_save.connect(wait, sender=User)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(add, tenants)) == [User.objects.get()] * 2
    finally:
        pre_save.disconnect(wait, sender=User)
