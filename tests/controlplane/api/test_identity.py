import pytest
from joserfc import jwk

from tenants.actions.users import change_user
from tenants.models import AgentKey, Change, Issuer, Revocation, User
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot

ISSUER = {"name": "sso", "issuer": "https://login.example.com", "audience": "gateway", "agents": ["bot"]}
KEY = jwk.generate_key("OKP", "Ed25519")
PUBLIC = {"keys": [KEY.as_dict(private=False)]}


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"agents": []}, "agents"),
        ({"agents": ["bots"]}, "agents"),
        ({"agents": ["bot", "second"]}, "agent_claim"),
        ({"scopes": ["root"]}, "scopes"),
        ({"audience": ""}, "audience"),
        ({"issuer": "kubernetes/serviceaccount"}, "issuer"),
        ({"jwks_url": "http://login.example.com/keys"}, "jwks_url"),
        ({"jwks_url": "https://login.example.com/keys", "jwks": PUBLIC}, "jwks"),
        ({"jwks": {"keys": [1.5]}}, "jwks"),
        ({"jwks": {}}, "jwks"),
        ({"jwks": PUBLIC | {"note": "\0"}}, "jwks"),
        ({"jwks": {"keys": [*PUBLIC["keys"], KEY.as_dict(private=True)]}}, "jwks"),
        ({"instance_claim": "sub"}, "subject_claim"),
        ({"use": "assertions"}, "required_claims"),
        ({"use": "assertions", "required_claims": {"sub": "*", "aud": "gateway"}}, "required_claims"),
        ({"issuer": "https://token.actions.githubusercontent.com"}, "required_claims"),
        ({"required_claims": {"groups": []}}, "required_claims"),
        ({"required_claims": {"groups": [7]}}, "required_claims"),
        ({"required_claims": {"a\0": "b"}}, "required_claims"),
    ],
)
def test_an_unsafe_or_wrong_issuer_is_refused_by_field(rest, acme, changes, field):
    rest.post("agents/", {"name": "second"})
    refused = rest.post("issuers/", ISSUER | changes)
    assert (refused.status_code, list(refused.json()["error"]["fields"])) == (400, [field])
    assert not Issuer.of(acme).exists()


def test_an_issuer_is_logged_without_the_subjects_that_it_names(rest, acme):
    assert rest.post("issuers/", ISSUER | {"required_claims": {"sub": "user-5"}}).status_code == 201
    assert (
        rest.patch("issuers/sso/", {"required_claims": {"sub": "outsider-7"}}).json()["audience"] == "gateway"
    )
    assert rest.delete("issuers/sso/").status_code == 204
    log = Change.of(acme).filter(kind="issuer").order_by("id")
    assert [change.verb for change in log] == ["added", "changed", "removed"]
    assert not any(name in str(list(log.values())) for name in ("user-5", "outsider-7"))


def test_a_new_agent_of_an_old_name_is_not_the_issuers(rest, acme):
    rest.post("issuers/", ISSUER)
    rest.delete("agents/bot/")
    rest.post("agents/", {"name": "bot"})
    assert rest.get("issuers/sso/").json()["agents"] == []


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"agent": "bot", "subject": "s"},
        {"agent": "bots"},
        {"key": 999},
        {"key": "1"},
        {"token": "eyJa.b.c"},
    ],
)
def test_a_revocation_names_one_thing_that_can_be_revoked(rest, acme, body):
    assert rest.post("revocations/", body).status_code == 400
    assert not Revocation.of(acme).exists()


def test_revocations_are_append_only_and_sealed(rest, rest_as, rival):
    key = rest.post("agent-keys/", {"agent": "bot"}).json()["id"]
    outsider = rest_as("owner", of=rival, at="rival")
    refusals = [outsider.post("revocations/", {"key": each}) for each in (key, 999)]
    assert refusals[0].content == refusals[1].content
    assert rest_as("auditor").post("revocations/", {"key": key}).status_code == 403
    revocation = rest.post("revocations/", {"key": key}).json()
    assert rest.post("revocations/", {"key": key}).json() == revocation
    path = f"revocations/{revocation['id']}/"
    assert (rest.delete(path).status_code, rest.patch(path, {}).status_code) == (405, 405)
    assert (rest_as("auditor").get(path).json(), outsider.get(path).status_code) == (revocation, 404)


def test_every_way_that_a_key_ends_leaves_a_revocation(rest, acme):
    rest_key = rest.post("rest-keys/", {"role": "auditor"}).json()["id"]
    personal = rest.post("agent-keys/", {"agent": "bot", "member": "Admin@example.com"}).json()
    assert (personal["subject"], personal["member"]) == ("admin@example.com", "admin@example.com")
    plain = rest.post("agent-keys/", {"agent": "bot"}).json()["id"]
    rest.delete(f"rest-keys/{rest_key}/")
    change_user(COMMAND_LINE, User.objects.get(email="admin@example.com"), is_active=False, is_operator=False)
    assert rest.post("agent-keys/", {"agent": "bot", "member": "admin@example.com"}).status_code == 400
    rest.delete("agents/bot/")
    revocations = reversed(rest.get("revocations/").json()["results"])
    assert [(each["kind"], each["target"], each["keys"]) for each in revocations] == [
        ("rest_key", str(rest_key), []),
        ("key", str(personal["id"]), []),
        ("agent", "bot", [plain]),
    ]
    assert not AgentKey.active(acme).exists()


def test_a_keys_team_comes_before_its_agents(rest, acme):
    rest.patch("agents/bot/", {"team": "blue"})
    for team in ("", "red"):
        rest.post("agent-keys/", {"agent": "bot", "team": team})
    assert sorted(principal.team for principal in load_snapshot(acme).principals.values()) == ["blue", "red"]


def test_a_members_address_revokes_their_keys_however_it_is_spelled(rest):
    key = rest.post("agent-keys/", {"agent": "bot", "member": "admin@example.com"}).json()["id"]
    rest.post("agent-keys/", {"agent": "bot", "subject": "someone-else"})
    assert rest.post("revocations/", {"subject": "Admin@Example.com"}).json()["keys"] == [key]
