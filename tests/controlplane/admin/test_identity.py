import re
from base64 import b64decode

from tenants.keys import key_hash
from tenants.models import Agent, AgentKey, Issuer, Revocation, User
from tests.controlplane.admin.test_config import changes_since, errors, url


def issuer_form(tenant, **changes):
    return {
        "tenant": tenant.pk,
        "name": "sso",
        "issuer": "https://login.example.com",
        "audience": "gateway",
        "use": "tokens",
        "agents": [Agent.active(tenant).get().pk],
        "scopes": "chat:write tool:github__*",
        "subject_claim": "email",
        "qualify_subjects": "on",
    } | changes


def test_an_issuer_is_added_changed_and_removed(operator, acme, rival):
    assert operator.get(url(Issuer, "add")).status_code == 200
    foreign = issuer_form(acme, agents=[Agent.active(rival).get().pk])
    assert "belongs to rival" in errors(operator.post(url(Issuer, "add"), foreign))
    assert "Say which are yours" in errors(
        operator.post(url(Issuer, "add"), issuer_form(acme, use="assertions"))
    )
    assert operator.post(url(Issuer, "add"), issuer_form(acme)).status_code == 302
    assert "already exists" in errors(operator.post(url(Issuer, "add"), issuer_form(acme)))
    issuer = Issuer.active(acme).get()
    assert 'value="chat:write tool:github__*"' in operator.get(url(Issuer, issuer.pk, "change")).text
    for scopes in ("chat:write tool:github__*", "chat:write"):
        assert (
            operator.post(url(Issuer, issuer.pk, "change"), issuer_form(acme, scopes=scopes)).status_code
            == 302
        )
    assert Issuer.active(acme).get().scopes == ["chat:write"]
    operator.post(url(Issuer, issuer.pk, "delete"), {"post": "yes"})
    assert changes_since(acme) == ["added issuer", "changed issuer", "removed issuer"]


def test_a_revocation_is_added_and_never_changed(operator, acme):
    def add(**fields):
        return operator.post(url(Revocation, "add"), {"tenant": acme.pk, **fields})

    assert operator.get(url(Revocation, "add")).status_code == 200
    assert 'Did you mean "bot"' in errors(add(kind="agent", target="bots"))
    assert add(kind="subject", target="operator@example.com", reason="<b>left</b>").status_code == 302
    pk = Revocation.of(acme).get().pk
    page = operator.get(url(Revocation, pk, "change")).text
    assert "vnd.countersign.revocation+json" in page
    assert "<b>left" not in page
    assert b"operator@" not in b64decode(Revocation.of(acme).get().receipt["payload"])
    for view in ("change", "delete"):
        assert operator.post(url(Revocation, pk, view), {"post": "yes"}).status_code == 403


def test_a_personal_key_is_made_and_rotated(operator, acme, rival):
    def add(email):
        form = {
            "agent": Agent.active(acme).get().pk,
            "scopes": "*",
            "member": User.objects.get(email=email).pk,
        }
        return operator.post(url(AgentKey, "add"), form)

    assert "No active member" in errors(add("outsider@example.com"))
    add("admin@example.com")
    old = AgentKey.active(acme).get()
    page = operator.post(url(AgentKey), {"action": "rotate", "_selected_action": old.pk})
    (secret,) = re.findall(r"csa_[0-9a-f]{48}", page.text)
    new = AgentKey.active(acme).get(hash=key_hash(secret.encode()))
    assert (new.subject, new.member_id, new.scopes) == ("admin@example.com", old.member_id, ["*"])
    both = {"action": "rotate", "_selected_action": [old.pk, new.pk]}
    assert "one key at a time" in operator.post(url(AgentKey), both, follow=True).text
