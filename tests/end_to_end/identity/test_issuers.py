import json
import time
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from joserfc import jwk

from tests.end_to_end.identity.support import IdentityProvider, new_signing_key, unique
from tests.support.server import HELLO

CLIENT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


def answer(reply):
    return reply.status_code, reply.content, {k: v for k, v in reply.headers.items() if k != "date"}


def test_a_jwt_carries_its_subject_and_instance_into_the_receipt(tenant, idp, provider, name):
    issuer = tenant.trust(idp, scopes=["*"])
    token = idp.sign(sub="staff@example.com", instance_id="pod-7", jti="j1", act={"sub": "staff@example.com"})
    client = openai.OpenAI(base_url=f"{tenant.url}/v1", api_key=token, max_retries=0)
    client.chat.completions.create(model="m", messages=HELLO, extra_headers={"X-Countersign-Session": name})

    evidence = tenant.agent(token).evidence(name)
    (started,) = evidence.of_type("call.started")
    assert (evidence.receipt.agent, evidence.receipt.instances) == ("bot", ("pod-7",))
    assert (started["key"], started["token"]["id"], started["token"]["issuer"]) == (None, "j1", idp.url)
    assert evidence.content(evidence.events[0]["content"]["subject"]) == f"{issuer}:staff@example.com"
    assert "staff@" not in str(evidence.events)
    assert token not in str(provider.received[0].headers)


def test_every_failure_answers_as_a_wrong_key_does(tenant, idp):
    tenant.trust(idp, required_claims={"groups": ["ops", "dev-*"]})
    good = {"groups": ["staff", "dev-web"]}
    now, public = int(time.time()), json.dumps(idp.jwks["keys"][0])
    _, claims, _ = idp.sign(**good).split(".")
    unsigned = urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=")
    wrong = [
        idp.sign(),
        idp.sign(groups="staff"),
        f"{unsigned}.{claims}.",
        idp.sign(jwk.import_key(public, "oct", {"kid": idp.key.kid}), "HS256", **good),
        idp.sign(jwk.generate_key("EC", "P-256", {"kid": idp.key.kid}), **good),
        *(
            idp.sign(**good, **claims)
            for claims in [
                {"aud": "another"},
                {"aud": "countersign-too"},
                {"aud": None},
                {"iss": "https://unknown.example.com"},
                {"exp": now - 1},
                {"exp": None},
                {"exp": "never"},
                {"nbf": now + 300},
                {"iat": now + 300},
                {"sub": None},
                {"sub": "a\0b"},
                {"sub": ["user-5"]},
                {"instance_id": "x" * 300},
                {"act": "someone"},
            ]
        ),
    ]
    assert tenant.statuses(idp.sign(**good), idp.sign(**good, aud=["other", "countersign"])) == [200, 200]
    expected = answer(tenant.call("csa_wrong"))
    assert expected[0] == 401
    for token in wrong:
        assert answer(tenant.call(token)) == expected


def test_an_issuer_that_is_down_answers_as_an_unknown_one_and_is_not_asked_again(tenant, idp):
    name = tenant.trust(idp)
    idp.status = 500
    for _ in range(3):
        assert answer(tenant.call(idp.sign())) == answer(tenant.call("csa_wrong"))
    assert len(idp.fetched) == 1
    assert f"No keys for issuer {name}" in tenant.server.log


def test_keys_are_cached_and_follow_a_rotation_but_unknown_ids_fetch_no_more(tenant, idp):
    tenant.trust(idp, jwks_url=f"{idp.url}/keys")
    with ThreadPoolExecutor(4) as pool:
        assert {reply.status_code for reply in pool.map(tenant.call, [idp.sign() for _ in range(8)])} == {200}
    assert len(idp.fetched) == 1
    old, idp.key = idp.key, new_signing_key()
    assert tenant.statuses(idp.sign(), idp.sign(old)) == [200, 401]
    assert set(tenant.statuses(*(idp.sign(new_signing_key()) for _ in range(10)))) == {401}
    assert len(idp.fetched) == 2


def test_an_inline_key_fixes_its_algorithm(tenant, idp):
    idp.key = jwk.generate_key("RSA", 2048, auto_kid=True)
    tenant.trust(idp, jwks=idp.jwks)
    assert tenant.statuses(*(idp.sign(alg=alg) for alg in ("RS256", "PS256", "RS512"))) == [200, 401, 401]
    assert idp.fetched == []


def test_a_jwt_chooses_only_within_its_issuers_entry(tenant, idp):
    agents = [tenant.new_agent(), tenant.new_agent()]
    tenant.trust(idp, agents=agents, agent_claim="/app/name", scopes=["chat:write", "tool:github__*"])
    as_second = {"app": {"name": agents[1]}}
    assert tenant.statuses(idp.sign(app={"name": "bot"}), idp.sign(), idp.sign(**as_second)) == [
        401,
        401,
        200,
    ]
    claims = tenant.claims(tenant.token(idp.sign(**as_second, scope="openid tool:* session:content")))
    assert (claims["client_id"], claims["scope"]) == (agents[1], "tool:github__*")
    assert tenant.statuses(idp.sign(**as_second, scope="openid")) == [403]


def test_the_same_sub_of_two_issuers_is_two_subjects_unless_the_tenant_says_so(tenant, idp, name):
    tenant.trust(idp)
    with IdentityProvider() as other, IdentityProvider() as unqualified:
        tenant.trust(other)
        tenant.trust(unqualified, qualify_subjects=False)
        subject = unique("person")
        tenant.agent(idp.sign(sub=subject)).chat(session=name).raise_for_status()
        assert tenant.agent(other.sign(sub=subject)).close(name).status_code == 404
        tenant.agent(tenant.key(subject=subject)["key"]).chat(session=name).raise_for_status()
        assert tenant.agent(unqualified.sign(sub=subject)).close(name).status_code == 200


@pytest.mark.parametrize("change", ["edit", "delete"])
def test_tokens_end_with_a_change_to_their_issuer(tenant, idp, change):
    path = f"/issuers/{tenant.trust(idp)}/"
    jwt = idp.sign()
    token = tenant.token(jwt)
    tenant.rest.patch(path, json=tenant.rest.get(path).json()).raise_for_status()
    assert tenant.statuses(jwt, token) == [200, 200]
    if change == "edit":
        tenant.rest.patch(path, json={"required_claims": {"sub": "outsider"}}).raise_for_status()
    else:
        tenant.rest.delete(path).raise_for_status()
    assert tenant.statuses(jwt, token) == [401, 401]


@pytest.fixture
def cluster(tenant, idp):
    tenant.trust(
        idp,
        use="assertions",
        jwks=idp.jwks,
        required_claims={"/kubernetes.io/namespace": "agents"},
        subject_claim="",
        instance_claim="/kubernetes.io/pod/uid",
    )
    return lambda namespace="agents", **claims: idp.sign(
        **{"kubernetes.io": {"namespace": namespace, "pod": {"uid": "uid-1"}}}, **claims
    )


@pytest.mark.parametrize("claims", [{}, {"jti": None}])
def test_an_assertion_is_traded_once_and_is_no_bearer_token(tenant, cluster, claims):
    assertion = cluster(**claims)
    assert tenant.statuses(assertion) == [401]
    assert tenant.exchange(assertion).status_code == 400
    assert tenant.trade(assertion, scope="session:content").json()["error"] == "invalid_scope"
    with ThreadPoolExecutor(4) as pool:
        replies = [reply.json() for reply in pool.map(tenant.trade, [assertion] * 4)]
    assert sorted(reply.get("error", "") for reply in replies) == ["", *["invalid_grant"] * 3]
    agent = tenant.agent(next(reply["access_token"] for reply in replies if "error" not in reply))
    receipt = agent.evidence(agent.chat()).receipt
    assert (receipt.instances, receipt.subject) == (("uid-1",), None)


def test_an_assertion_also_serves_as_a_clients_credential(tenant, cluster):
    form = {"client_assertion_type": CLIENT_ASSERTION, "client_assertion": cluster()}
    first, again = [
        tenant.http.post("/v1/token", data={"grant_type": "client_credentials", **form}).json()
        for _ in range(2)
    ]
    assert tenant.statuses(first["access_token"]) == [200]
    assert again["error"] == "invalid_client"


def test_failed_attempts_write_nothing(tenant, cluster, install):
    key = tenant.key()["key"]
    bad = [cluster("default"), cluster(exp=int(time.time()) + 10**6), cluster(aud="x"), "a.b.c", key]
    tables = ("gateway_spentassertion", "tenants_revocation", "tenants_change", "gateway_session")
    before = [install.sql(f"SELECT count(*) FROM {table}") for table in tables]
    assert len({tenant.trade(assertion).content for assertion in bad}) == 1
    for text in bad[:-1]:
        assert tenant.statuses(text) == [401]
        assert tenant.give_up(text).json() == {}
    assert [install.sql(f"SELECT count(*) FROM {table}") for table in tables] == before


def test_tokens_outlast_an_edit_that_only_adds_keys_agents_or_scopes(tenant, idp):
    path = f"/issuers/{tenant.trust(idp, jwks=idp.jwks, agent_claim='azp', scopes=['chat:write'])}/"
    token, added = tenant.token(idp.sign(azp="bot")), new_signing_key().as_dict(private=False)
    wider = {"jwks": {"keys": [added, *idp.jwks["keys"]]}, "agents": ["bot", "other-bot"], "scopes": ["*"]}
    tenant.rest.patch(path, json=wider).raise_for_status()
    assert tenant.statuses(token) == [200]
    for narrower in ({"agents": ["bot"]}, {"scopes": ["chat:*"]}, {"jwks": idp.jwks}):
        token = tenant.token(idp.sign(azp="bot"))
        tenant.rest.patch(path, json=narrower).raise_for_status()
        assert tenant.statuses(token) == [401]
