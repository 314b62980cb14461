import json

from controlplane.dashboard.configuration.issuer_templates import TEMPLATES
from tenants.models import AgentKey, Change, Issuer, Revocation, SigningKey
from tests.controlplane.dashboard.configuration.filling import ACME, errors, send, submit
from tests.controlplane.dashboard.reading import link, words


def test_each_template_needs_only_what_its_user_knows(owner, acme):
    for group in TEMPLATES.values():
        for name, start in group.items():
            form = owner.get(f"{ACME}issuers/new/?template={name}")
            typed = {"agents": "bot", "audience": "countersign", **start.examples}
            if "required_claims" in start.values:
                assert errors(send(owner, form, **typed)).keys() == {"required_claims"}
                typed["required_claims_patterns"] = "acme/*\r\nother/x"
            assert send(owner, form, **typed).status_code == 302
    github = Issuer.active(acme).get(name="github-actions")
    assert (github.use, github.required_claims) == ("assertions", {"repository": ["acme/*", "other/x"]})


def test_saving_an_untouched_issuer_ends_no_token(owner, acme, rest):
    jwks = SigningKey.jwks(acme, "token")
    claims = {"sub": "one", "group": ["only"], " odd": ["a ", "b"]}
    issuer = {"name": "sso", "issuer": "x", "audience": "y", "agents": ["bot"], "qualify_subjects": False}
    made = rest.post(
        "issuers/", issuer | {"jwks": jwks, "required_claims": claims, "scopes": ["tool:a", "chat:write"]}
    )
    assert made.status_code == 201
    Issuer.of(acme).update(audience="y ", team_claim=" team")
    page = "issuers/edit/sso/"
    assert submit(owner, page).status_code == 302
    assert submit(owner, page, jwks="\ufeff" + json.dumps(jwks)).status_code == 302
    assert Change.of(acme).filter(kind="issuer").count() == 1

    private = {"keys": [jwks["keys"][0] | {"d": "AA"}]}
    for text in ("{", "[" * 100_000, "[]", '{"keys": NaN}', json.dumps(private)):
        assert errors(submit(owner, page, jwks=text)).keys() == {"jwks"}
    twice = submit(owner, page, required_claims_claim=["a", "a"], required_claims_patterns=["x", "y"])
    assert "once" in errors(twice)["required_claims"]


def test_a_revocation_first_shows_what_will_fall(owner, acme, rest):
    subjects = ("Lead@example.com", "lead@example.com", "other")
    *falling, kept = (rest.post("agent-keys/", {"agent": "bot", "subject": each}).json() for each in subjects)
    for kind, target in (("agent", "bott"), ("key", "0"), ("token", "csa_1234")):
        assert errors(submit(owner, "revocations/new/", kind=kind, target=target)).keys() == {"target"}

    asked = submit(owner, "revocations/new/", kind="subject", target="lead@example.com", reason="Left")
    assert "2 keys will fall" in words(asked)
    assert all(key["hint"] in asked.text for key in falling)
    assert send(owner, asked, back="").context["form"]["reason"].value() == "Left"
    assert not Revocation.of(acme).exists()

    send(owner, asked, confirmed="")
    assert [key.pk for key in AgentKey.active(acme)] == [kept["id"]]
    assert Change.of(acme).filter(kind="agent key", after__isnull=True).count() == 2
    listing = owner.get(ACME + "revocations/?q=lead@example.com")
    assert "with 2 keys Left owner@example.com" in words(listing)
    [revocation] = rest.get("revocations/").json()["results"]
    assert owner.get(link(listing, "Receipt")).json() == revocation["receipt"]
