import time

import pytest

from tests.end_to_end.identity.support import ACCESS_TOKEN, unique
from tests.support.processes import eventually


@pytest.fixture
def key(tenant):
    return tenant.key()["key"]


def error_of(reply):
    assert reply.json().keys() == {"error", "error_description"}
    return reply.status_code, reply.json()["error"]


def test_scopes_only_narrow(tenant, key):
    reply = tenant.exchange(key, scope="tool:github__* chat:write")
    assert (reply.json()["issued_token_type"], reply.headers["cache-control"]) == (ACCESS_TOKEN, "no-store")
    token = reply.json()["access_token"]
    assert tenant.exchange(token).json()["scope"] == "chat:write tool:github__*"
    assert tenant.statuses(token, tenant.token(token, scope="tool:github__search")) == [200, 403]
    for scope in ("tool:*", "*", "session:close", "chat:write root"):
        assert error_of(tenant.exchange(token, scope=scope)) == (400, "invalid_scope")


def test_life_only_shortens(tenant, key):
    assert 800 < tenant.exchange(key, expires_in=86400).json()["expires_in"] <= 900
    short = tenant.token(key, expires_in=60)
    assert tenant.claims(tenant.token(short))["exp"] == tenant.claims(short)["exp"] <= time.time() + 60


def test_actors_chain_to_a_depth_of_four(tenant, key):
    token = tenant.token(key, instance_id="lead")
    token = tenant.token(token, actor_token=tenant.key("other-bot")["key"], instance_id="helper")
    assert tenant.claims(token)["act"] == {"sub": "other-bot", "act": {"sub": "bot"}}
    token = tenant.token(tenant.token(token))
    assert "at most 4 actors" in tenant.exchange(token).json()["error_description"]
    agent = tenant.agent(token)
    evidence = agent.evidence(agent.chat())
    assert evidence.of_type("call.started")[0]["token"]["actors"] == ["bot", "bot", "other-bot", "bot"]
    assert (evidence.receipt.agent, evidence.receipt.instances) == ("bot", ("bot/lead/helper",))


def test_a_delegated_token_needs_its_actor_too(tenant, idp):
    tenant.trust(idp)
    actor = tenant.key("other-bot", scopes=["chat:write", "session:content"])
    token = tenant.token(idp.sign(), actor_token=actor["key"])
    assert (tenant.claims(token)["scope"], tenant.statuses(token)) == ("chat:write", [200])
    tenant.revoke(key=actor["id"])
    assert tenant.statuses(token) == [401]


def test_a_session_bound_token_reaches_no_other_session(tenant, key, name):
    parent, other = tenant.agent(key), f"{name}-other"
    other_id = parent.chat(session=other).headers["x-countersign-session-id"]
    one_shot = parent.chat().headers["x-countersign-session-id"]
    bound = tenant.agent(tenant.token(tenant.token(key, session=name)))
    own = bound.chat(session=other)
    assert own.headers["x-countersign-session"] == name
    for target in (other, other_id, one_shot):
        assert bound.close(target).status_code == 404
        assert bound.http.get(f"/v1/sessions/{target}/bundle").status_code == 404
    assert tenant.agent(tenant.token(key, session=one_shot)).close(one_shot).status_code == 404
    assert error_of(tenant.exchange(bound.key, session=other)) == (400, "invalid_request")
    assert bound.evidence(own).receipt.model_calls == 1


def test_a_backends_token_is_refused_here_and_introspected_by_that_backend_alone(tenant):
    crm, mail, ungranted = [unique("tools") for _ in range(3)]
    secret = {name: f"secret/{name}+0123456789" for name in (crm, mail, ungranted)}
    for name in secret:
        tenant.add("backends", name=name, kind="mcp", url="https://mcp.example.com/mcp", api_key=secret[name])
    key = tenant.key(tenant.new_agent(backends=[crm, mail]), subject="c-9")
    token = tenant.token(key["key"], audience=crm)
    assert "mcp.example.com" not in str(tenant.claims(token))
    assert tenant.statuses(token, token) == [401, 401]
    assert tenant.exchange(token).status_code == 400
    missing = tenant.exchange(key["key"], audience="nothing")
    assert error_of(missing) == (400, "invalid_target")
    assert tenant.exchange(key["key"], audience=ungranted).content == missing.content
    assert tenant.exchange(key["key"], audience=crm, resource=mail).content == missing.content

    def introspect(token, **options):
        return tenant.http.post("/v1/introspect", data={"token": token}, **options)

    as_crm = {"auth": (crm, secret[crm])}
    seen = introspect(token, **as_crm).json()
    assert (seen["active"], seen["aud"], seen["sub"]) == (True, crm, "c-9")
    assert introspect(token, headers={"Authorization": f"Bearer {secret[crm]}"}).json() == seen
    assert tenant.statuses(token) == [401]
    assert introspect(token, auth=(mail, secret[mail])).json() == {"active": False}
    for other in (key["key"], tenant.token(key["key"], audience=tenant.url), "nonsense"):
        assert introspect(other, **as_crm).json() == {"active": False}
    for options in ({}, {"auth": (crm, secret[mail])}, {"headers": {"Authorization": f"Bearer {token}"}}):
        assert error_of(introspect(token, **options)) == (401, "invalid_client")
    tenant.revoke(key=key["id"])
    assert introspect(token, **as_crm).json() == {"active": False}


def test_a_token_is_nothing_to_another_tenant(tenant, key, server):
    token = tenant.token(key)
    assert server.agent(token).chat().status_code == 401
    form = {"token": token}
    answers = [server.http.post(f"/t/{slug}/v1/revoke", data=form) for slug in ("acme", "nobody")]
    assert [(reply.status_code, reply.json()) for reply in answers] == [(200, {})] * 2
    assert tenant.statuses(token) == [200]


def test_a_changed_token_is_refused(tenant, key):
    header, _, signature = tenant.token(key, scope="session:close").split(".")
    assert tenant.statuses(".".join([header, tenant.token(key).split(".")[1], signature])) == [401]


def test_wrong_requests_get_oauths_errors(tenant, key):
    assert error_of(tenant.exchange(key, grant_type="password")) == (400, "unsupported_grant_type")
    for form in [
        {"grant_type": ""},
        {"subject_token": ""},
        {"subject_token": "csa_wrong"},
        {"subject_token_type": "saml"},
        {"requested_token_type": "refresh"},
        {"actor_token": tenant.token(key)},
        {"expires_in": "-1"},
        {"expires_in": "9" * 5000},
        {"session": "a/b"},
        {"instance_id": "a\0b"},
        {"instance_id": "lead/helper"},
        {"scope": ["chat:write", "chat:write"]},
    ]:
        assert error_of(tenant.exchange(key, **form)) == (400, "invalid_request"), form
    assert error_of(tenant.http.post("/v1/token", json={})) == (400, "invalid_request")
    assert error_of(tenant.http.get("/v1/token")) == (405, "invalid_request")
    assert error_of(tenant.exchange("x" * 70_000)) == (413, "invalid_request")


def test_a_backends_token_needs_a_scope_and_a_grant_for_that_backend(tenant):
    crm, secret = unique("tools"), "secret-0123456789"
    tenant.add("backends", name=crm, kind="mcp", url="https://mcp.example.com/mcp", api_key=secret)
    agent = tenant.new_agent(backends=[crm])
    key = tenant.key(agent)["key"]
    for scope, audience in [("chat:write", crm), ("tool:mail__*", crm), ("tool:*", "provider")]:
        narrow = tenant.token(key, scope=scope)
        assert error_of(tenant.exchange(narrow, audience=audience)) == (400, "invalid_target")
    tokens = [
        tenant.token(tenant.token(key, scope=scope), audience=crm)
        for scope in (f"tool:{crm}__get", "tool:*_get")
    ]

    def are_active():
        replies = [tenant.http.post("/v1/introspect", data={"token": t}, auth=(crm, secret)) for t in tokens]
        return [reply.json()["active"] for reply in replies]

    assert are_active() == [True, True]
    tenant.rest.patch(f"/agents/{agent}/", json={"backends": []}).raise_for_status()
    assert are_active() == [False, False]


def test_a_body_that_is_held_back_does_not_stretch_a_tokens_life(tenant, key, provider):
    token = tenant.token(key, expires_in=2)

    def body():
        yield b'{"model": "m", '
        eventually(lambda: tenant.agent(token).http.get("/v1/models").status_code == 401)
        yield b'"messages": [{"role": "user", "content": "Hello"}]}'

    assert tenant.agent(token).http.post("/v1/chat/completions", content=body()).status_code == 401
    assert provider.received == []
