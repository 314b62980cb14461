"""JWTs with the claims that well-known issuers write."""

import pytest

from tests.end_to_end.identity.support import unique

UUID = "5f0c8a52-7d1e-4b6a-9c33-0e1f2a3b4c5d"
SHAPES = {
    "Entra": (
        {"subject_claim": "oid", "scope_claim": "scp", "required_claims": {"roles": "Agent.*"}},
        {"jti": None, "uti": "x-Y_z", "oid": UUID, "scp": "chat:write", "roles": ["Agent.Run"], "ver": "2.0"},
    ),
    "Okta": (
        {"scope_claim": "scp"},
        {"jti": "AT.a-b_c.oar1", "sub": "Lead@example.com", "scp": ["openid", "chat:write"], "ver": 1},
    ),
    "Auth0": (
        {"team_claim": "https://example.com/team"},
        {
            "jti": None,
            "sub": "google-oauth2|1042",
            "aud": ["countersign", "https://example.com/userinfo"],
            "scope": "openid chat:write",
            "https://example.com/team": "red",
        },
    ),
    "Keycloak": (
        {"scope_claim": "", "subject_claim": "email", "required_claims": {"/realm_access/roles": "agents"}},
        {
            "jti": f"onrtro:{UUID}",
            "nbf": 0,
            "scope": "profile email",
            "email": "zoë@example.com",
            "email_verified": True,
            "realm_access": {"roles": ["offline_access", "agents"]},
        },
    ),
    "GitHub Actions": (
        {"instance_claim": "run_id", "required_claims": {"repository_owner_id": "65"}},
        {"sub": "repo:acme/app:environment:Staging EU", "run_id": "991", "repository_owner_id": "65"},
    ),
    "an actor that is a client": ({}, {"act": {"client_id": "planner"}}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_taken_and_can_be_exchanged(tenant, idp, shape):
    settings, claims = SHAPES[shape]
    tenant.trust(idp, **settings)
    jwt = idp.sign(**claims)
    assert tenant.statuses(jwt, tenant.token(jwt)) == [200, 200]


def test_an_address_that_the_issuer_has_not_verified_is_no_subject(tenant, idp):
    tenant.trust(idp, subject_claim="email")
    stated = [
        idp.sign(email="lead@example.com", email_verified=each) for each in (False, "false", True, None)
    ]
    assert tenant.statuses(*stated) == [401, 401, 200, 200]


def test_a_person_who_acts_for_another_is_not_named_in_events(tenant, idp):
    tenant.trust(idp)
    agent = tenant.agent(idp.sign(act={"sub": "helpdesk@example.com", "act": {"sub": "portal"}}))
    evidence = agent.evidence(agent.chat())
    assert "helpdesk" not in str(evidence.events)
    assert evidence.of_type("call.started")[0]["token"]["actors"][1:] == ["portal"]


def test_the_log_says_once_why_a_signed_jwt_was_refused(tenant, idp):
    name, team = tenant.trust(idp, team_claim="groups"), unique("Team ")
    assert tenant.statuses(idp.sign(groups=team), idp.sign(groups=team)) == [401, 401]
    (line,) = [line for line in tenant.server.log.splitlines() if f"issuer {name} " in line]
    assert "team_claim" in line
    assert team not in line
