from datetime import UTC, datetime

from django.contrib.sessions.models import Session

from tenants.keys import key_hash
from tenants.models import AgentKey, RestKey, Revocation
from tests.controlplane.conftest import Rest
from tests.controlplane.dashboard.configuration.filling import ACME, errors, send, submit
from tests.controlplane.dashboard.reading import words


def key_of(shown):
    return AgentKey.unscoped.get(hash=key_hash(shown.context["secret"].encode()))


def test_a_secret_is_shown_once_and_a_reload_makes_no_second_key(owner, acme):
    form = owner.get(ACME + "keys/new/?agent=bot")
    assert errors(send(owner, form, life="day")).keys() == {"expires_at"}
    assert errors(send(owner, form, life="day", expires_at="2020-01-01")).keys() == {"expires_at"}
    assert errors(send(owner, form, scopes="chat:wrote")).keys() == {"scopes"}
    typed = {"subject": "c7", "team": "red", "named_scopes": "chat:write", "scopes": "tool:a_*"}
    shown = send(owner, form, **typed, life="day", expires_at="2999-01-01")
    key, secret = key_of(shown), shown.context["secret"]
    assert (key.subject, key.team, key.scopes) == ("c7", "red", ["chat:write", "tool:a_*"])
    assert key.expires_at == datetime(2999, 1, 1, 23, 59, 59, tzinfo=UTC)
    assert secret in shown.text
    assert "/t/acme/mcp" in words(shown)
    assert shown["Cache-Control"] == "no-store"
    assert secret not in f"{[each.get_decoded() for each in Session.objects.all()]} {owner.cookies}"

    reloaded = send(owner, form, **typed)
    assert (reloaded.status_code, AgentKey.of(acme).count()) == (409, 1)
    assert secret not in reloaded.text
    assert key_of(send(owner, reloaded)) != key

    rotation = owner.get(f"{ACME}keys/rotate/{key.pk}/")
    successor = key_of(send(owner, rotation, overlap="0"))
    assert send(owner, rotation).status_code == 409
    assert successor.scopes == key.scopes
    assert f"id {key.pk} Expired" in words(owner.get(ACME + "keys/"))
    submit(owner, f"keys/remove/{successor.pk}/")
    assert Revocation.of(acme).get().target == str(successor.pk)


def test_a_rest_key_reads_content_only_if_asked_and_never_outranks_its_maker(owner, signed_in, acme):
    admin = signed_in("admin")
    assert errors(submit(admin, "keys/rest/new/", role="owner")).keys() == {"role"}
    secret = submit(admin, "keys/rest/new/").context["secret"]
    assert Rest(secret, "acme").get("agents/").status_code == 200
    submit(owner, "keys/rest/new/", role="owner", read_content="on")
    first, second = RestKey.active(acme).order_by("id")
    assert (first.role, first.read_content, second.read_content) == ("auditor", False, True)

    assert submit(admin, f"keys/rest/remove/{second.pk}/").status_code == 403
    submit(admin, f"keys/rest/remove/{first.pk}/")
    assert Rest(secret, "acme").get("agents/").status_code == 401


def test_a_member_makes_and_sees_only_their_own_keys(owner, signed_in, acme):
    member = signed_in("member")
    others = key_of(submit(owner, "keys/new/?agent=bot", member="admin@example.com"))
    keyless = words(member.get(ACME + "keys/", follow=True))
    assert "No agent allows them yet" in keyless
    assert "Make a call" not in keyless
    assert errors(submit(member, "keys/mine/new/", agent="bot")).keys() == {"agent"}

    submit(owner, "agents/edit/bot/", allow_personal_keys="on")
    form = member.get(ACME + "keys/mine/new/")
    own = key_of(send(member, form))
    assert send(member, form).status_code == 409
    assert own.subject == "member@example.com"
    assert member.get(ACME + "keys/mine/").context["page"].rows == [own]
    assert "/t/acme/v1/chat/completions" in words(member.get(ACME + "keys/mine/"))

    submit(owner, "agents/edit/bot/", allow_personal_keys=[])
    assert AgentKey.in_force(acme).count() == 2
    assert member.post(f"{ACME}keys/mine/remove/{others.pk}/").status_code == 404
    submit(member, f"keys/mine/remove/{own.pk}/")
    assert list(AgentKey.in_force(acme)) == [others]
