import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tenants.actions import keys
from tenants.actions.editing import editing
from tenants.actions.members import save_member
from tenants.keys import DEFAULT_SCOPES
from tenants.models import Agent, AgentKey, Member, RestKey
from tests.controlplane.accounts.people import invite, set_role
from tests.controlplane.conftest import Rest

MEMBERS = "/tenants/acme/members/"


def change(client, name, **values):
    url = f"{MEMBERS}edit/{name}@example.com/"
    return client.post(url, {"seen": client.get(url).context["seen"], **values})


def test_members_are_changed_removed_and_leave_but_the_last_owner_stays(owner, signed_in, acme):
    admin = signed_in("admin")
    assert change(admin, "approver", role="member", read_content="True").url == MEMBERS
    assert change(admin, "admin", role="owner").status_code == 400
    assert change(admin, "owner", role="admin").status_code == 403
    assert admin.post(f"{MEMBERS}remove/owner@example.com/").status_code == 403
    assert "last owner" in change(owner, "owner", role="admin").text
    assert "last owner" in owner.post(f"{MEMBERS}leave/").text
    assert admin.post(f"{MEMBERS}remove/auditor@example.com/").url == MEMBERS
    assert signed_in("member").post(f"{MEMBERS}leave/").url == "/"
    assert change(admin, "admin", role="member").url == "/"
    assert set(Member.of(acme).values_list("user__email", "role", "read_content")) == {
        ("owner@example.com", "owner", None),
        ("admin@example.com", "member", None),
        ("approver@example.com", "member", True),
    }


def test_the_list_makes_a_fixed_number_of_queries(owner, acme):
    def count():
        with CaptureQueriesContext(connection) as queries:
            owner.get(MEMBERS)
        return len(queries)

    few = count()
    for number in range(3):
        set_role(acme, f"more/{number}", "member")
        invite(owner, f"invited{number}@example.com")
    assert count() == few
    assert len(owner.get(f"{MEMBERS}?q=MORE/").context["page"].rows) == 3


def test_nobody_grants_the_content_that_they_lack(rest, acme, closed):
    blind = Rest(rest.post("rest-keys/", {"role": "admin", "read_content": False}).json()["key"], "acme")
    issuer = {"name": "idp", "issuer": "https://id.example.com", "audience": "a", "agents": ["bot"]}
    reading = {"scopes": ["session:*"]}
    their_key = rest.post("agent-keys/", {"agent": "bot"} | reading).json()["id"]
    assert rest.post("issuers/", issuer | reading).status_code == 201
    for response in [
        blind.post("members/", {"email": "new@example.com", "role": "auditor"}),
        blind.patch("members/approver@example.com/", {"read_content": True}),
        blind.post("invitations/", {"email": "new@example.com", "role": "admin"}),
        blind.post("rest-keys/", {"role": "auditor"}),
        blind.post("agent-keys/", {"agent": "bot", "scopes": ["*"]}),
        blind.post(f"agent-keys/{their_key}/rotate/"),
        blind.post("issuers/", issuer | reading | {"name": "mine"}),
        blind.patch("issuers/idp/", {"issuer": "https://mine.example.com"}),
    ]:
        assert (response.status_code, "may not read prompts" in response.text) == (400, True), response.text
    assert blind.post("rest-keys/", {"role": "auditor", "read_content": False}).status_code == 201
    assert blind.patch("members/auditor@example.com/", {"role": "admin"}).status_code == 200
    bundle = f"sessions/{closed.id}/bundle/?content=true"
    assert (blind.get(bundle).status_code, rest.get(bundle).status_code) == (403, 200)


def test_a_rest_key_never_outranks_its_creator(acme):
    before = set_role(acme, "owner", "owner").as_actor()
    with editing(before, acme) as edit:
        keys.create_rest_key(edit, role="auditor")
        kept, secret = keys.create_rest_key(edit, role="auditor", read_content=False)
    after = set_role(acme, "owner", "owner", read_content=False).as_actor()
    assert list(RestKey.active(acme)) == [kept]
    assert Rest(secret, "acme").get(f"rest-keys/{kept.pk}/").json()["created_by"] == "owner@example.com"
    for actor, error in [(before, PermissionDenied), (after, ValidationError)]:
        with pytest.raises(error), editing(actor, acme) as edit:
            keys.create_rest_key(edit, role="auditor")
    with editing(after, acme) as edit:
        assert save_member(edit, email="owner@example.com", role="owner").read_content is None


def test_personal_keys_are_capped_and_end_with_the_permission(acme, monkeypatch):
    member, other = (set_role(acme, name, "member").as_actor() for name in ("member", "other"))
    with pytest.raises(ValidationError, match="allows personal keys"):
        keys.create_personal_key(member, acme, agent="bot")
    Agent.of(acme).update(allow_personal_keys=True)
    monkeypatch.setattr(keys, "MAX_PERSONAL_KEYS", 1)
    key, _ = keys.create_personal_key(member, acme, agent="bot")
    assert (key.subject, key.scopes) == ("member@example.com", sorted(DEFAULT_SCOPES))
    with pytest.raises(ValidationError, match="at most 1"):
        keys.create_personal_key(member, acme, agent="bot")
    with pytest.raises(PermissionDenied):
        keys.revoke_personal_key(other, acme, key)
    keys.revoke_personal_key(member, acme, key)
    keys.create_personal_key(member, acme, agent="bot")

    set_role(acme, "member", "admin")
    assert AgentKey.active(acme).exists()
    set_role(acme, "member", "auditor")
    assert not AgentKey.active(acme).exists()
    with pytest.raises(PermissionDenied):
        keys.create_personal_key(member, acme, agent="bot")


def test_the_command_line_makes_a_key_without_content(acme):
    create = ["key", "create", "--tenant", "acme", "--no-read-content"]
    call_command(*create, "--role", "auditor")
    assert RestKey.of(acme).get().read_content is False
    with pytest.raises(CommandError, match="goes with --role"):
        call_command(*create, "--agent", "bot")
