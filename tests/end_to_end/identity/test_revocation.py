import json
import threading
import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.end_to_end.identity.support import IdentityProvider, unique
from tests.support.processes import eventually
from tests.support.provider import chunk, ending, streaming


def payload_of(reply):
    return json.loads(b64decode(reply["receipt"]["payload"]))


def endless(reply):
    reply.start_stream()
    reply.send(chunk("Hel", role="assistant") + chunk("lo"))
    return reply.wait_for_hangup()


def test_a_holder_ends_a_token_and_its_descendants_with_no_new_config_version(tenant):
    key = tenant.key()["key"]
    token, sibling = tenant.token(key), tenant.token(key)
    child = tenant.token(token)
    grandchild = tenant.token(child)
    assert tenant.statuses(token, child, grandchild) == [200] * 3
    changes = tenant.rest.get("/changes/?limit=1").json()["results"]
    revoked = tenant.give_up(token).json()
    assert tenant.statuses(token, child, grandchild, sibling, key) == [401, 401, 401, 200, 200]
    assert tenant.agent(child).http.get("/v1/models").status_code == 401
    assert tenant.exchange(child).status_code == 400
    assert tenant.give_up(token).json() == revoked
    assert (payload_of(revoked)["target"], payload_of(revoked)["by"]) == (
        tenant.claims(token)["jti"],
        "holder",
    )
    assert tenant.rest.get("/changes/?limit=1").json()["results"] == changes
    assert tenant.rest.get("/revocations/?limit=1").json()["results"][0]["receipt"] == revoked["receipt"]


def test_a_holder_ends_a_key(tenant):
    key = tenant.key()
    token = tenant.token(key["key"])
    assert payload_of(tenant.give_up(key["key"]).json())["target"] == str(key["id"])
    assert tenant.statuses(key["key"], token) == [401, 401]


def test_a_holder_cannot_end_another_issuers_token_of_the_same_id(tenant, idp):
    with IdentityProvider() as other:
        tenant.trust(idp)
        tenant.trust(other)
        jti = unique("jti")
        mine, theirs = idp.sign(jti=jti), other.sign(jti=jti)
        tenant.give_up(mine)
        assert tenant.statuses(mine, theirs) == [401, 200]


@pytest.mark.parametrize("kind", ["token", "instance", "subject", "agent"])
def test_an_operator_ends_a_jwt_and_its_descendants(tenant, idp, kind):
    agents = [tenant.new_agent(), tenant.new_agent()]
    tenant.trust(idp, agents=agents, agent_claim="azp")
    names = {"token": unique("t"), "instance": unique("i"), "subject": unique("s"), "agent": agents[0]}
    jwt = idp.sign(jti=names["token"], instance_id=names["instance"], sub=names["subject"], azp=agents[0])
    child, bystander = tenant.token(tenant.token(jwt), instance_id="x"), idp.sign(azp=agents[1])
    assert tenant.statuses(jwt, child) == [200, 200]
    tenant.revoke(**{kind: names[kind]})
    assert tenant.statuses(jwt, child, bystander) == [401, 401, 200]


def test_a_subject_or_agent_can_get_new_credentials_but_an_instance_cannot(tenant, idp):
    agent, subject, instance = tenant.new_agent(), unique("person"), unique("pod")
    tenant.trust(idp, agents=[agent])
    keys = [tenant.key(agent), tenant.key(subject=subject)]
    assert tenant.revoke(agent=agent)["keys"] == [keys[0]["id"]]
    tenant.revoke(instance=instance)
    revocation = tenant.revoke(subject=subject)
    assert tenant.statuses(keys[0]["key"], keys[1]["key"]) == [401, 401]
    assert subject not in str([revocation, payload_of(revocation), tenant.rest.get("/changes/").text])
    assert tenant.statuses(tenant.token(tenant.key(agent, subject=subject)["key"])) == [200]

    second = int(datetime.fromisoformat(revocation["created_at"]).timestamp())
    same_second, later = idp.sign(sub=subject, iat=second), idp.sign(sub=subject, iat=second + 1)
    assert tenant.statuses(same_second, idp.sign(iat=None), later) == [401, 401, 200]
    assert tenant.statuses(idp.sign(instance_id=instance, iat=second + 1)) == [401]


def test_a_jwt_from_a_fast_clock_does_not_outlive_a_revocation(tenant, idp):
    tenant.trust(idp)
    subject = unique("person")
    early = idp.sign(sub=subject, iat=int(time.time()) + 2)
    assert tenant.statuses(early) == [200]
    tenant.revoke(subject=subject)
    assert tenant.statuses(early) == [401]


def test_the_gateways_own_route_takes_only_a_rest_key_that_may_write(tenant):
    key, auditor = tenant.key(), tenant.add("rest-keys", role="auditor")["key"]

    def post(credential, body, slug=tenant.slug):
        headers = {"Authorization": f"Bearer {credential}"}
        return tenant.server.http.post(f"/t/{slug}/admin/v1/revocations", json=body, headers=headers)

    target = {"key": key["id"]}
    assert [post(each, target).status_code for each in (key["key"], auditor)] == [401, 403]
    assert post(tenant.rest_key, target, "acme").content == post(tenant.rest_key, target, "nobody").content
    for body in (
        {},
        target | {"agent": "bot"},
        {"key": 10**30},
        {"keys": 1},
        {"subject": "\0"},
        [],
        {"key": "1"},
    ):
        assert post(tenant.rest_key, body).status_code == 400, body
    assert tenant.statuses(key["key"]) == [200]
    revoked = post(tenant.rest_key, target | {"reason": "leaked"})
    assert (revoked.status_code, tenant.statuses(key["key"])) == (201, [401])
    assert tenant.rest.get(f"/revocations/{revoked.json()['id']}/").json() == revoked.json()


def test_a_revocations_receipt_verifies_offline(tenant, install, tmp_path):
    key = tenant.key()
    tenant.rest.delete(f"/agent-keys/{key['id']}/").raise_for_status()
    eventually(lambda: install.sql("SELECT count(*) FROM tenants_revocation WHERE receipt IS NULL") == [(0,)])
    (revocation,) = tenant.rest.get(f"/revocations/?kind=key&target={key['id']}").json()["results"]
    (tmp_path / "keys.json").write_bytes(tenant.agent("none").keys())

    def verify(document):
        (tmp_path / "receipt.json").write_text(json.dumps(document))
        return install.run("verify", tmp_path / "receipt.json", "--keys", tmp_path / "keys.json", check=False)

    receipt = revocation["receipt"]
    for document in (receipt, revocation):
        done = verify(document)
        assert (done.returncode, done.stdout.splitlines()[0]) == (0, "VALID REVOCATION")
    forged = b64encode(json.dumps(payload_of(revocation) | {"target": "0"}).encode()).decode()
    as_session = receipt | {"payloadType": "application/vnd.countersign.receipt+json"}
    for document in (receipt | {"payload": forged}, as_session, {"receipt": receipt, "events": []}):
        assert verify(document).returncode == 1


@pytest.mark.parametrize("how", ["holder", "key", "subject", "issuer", "agent retired"])
def test_a_revocation_stops_a_running_stream(tenant, idp, provider, name, how):
    agent, subject = tenant.new_agent(), unique("person")
    issuer, key = (
        tenant.trust(idp, agents=[agent], qualify_subjects=False),
        tenant.key(agent, subject=subject),
    )
    credential = tenant.token(key["key"] if how in ("holder", "key") else idp.sign(sub=subject))
    hung_up, go_on = threading.Event(), threading.Event()

    provider.will(
        lambda reply: endless(reply) and hung_up.set(), streaming(chunk("a"), chunk("b"), go_on, ending())
    )
    bystander = tenant.agent(tenant.key()["key"])
    with tenant.agent(credential).open_stream(session=name) as stream, bystander.open_stream() as other:
        {
            "holder": lambda: tenant.give_up(credential),
            "key": lambda: tenant.revoke(key=key["id"]),
            "subject": lambda: tenant.revoke(subject=subject),
            "issuer": lambda: tenant.rest.delete(f"/issuers/{issuer}/"),
            "agent retired": lambda: tenant.rest.delete(f"/agents/{agent}/"),
        }[how]()
        last = json.loads(stream.read().decode().split("data: ")[-1])
        go_on.set()
        assert other.read().endswith(b"[DONE]\n\n")
    assert last["error"]["code"] == "invalid_api_key"
    assert hung_up.wait(30)
    path = f"/sessions/{stream.headers['x-countersign-session-id']}"
    eventually(lambda: tenant.rest.post(f"{path}/close/").status_code == 200)
    finished = json.loads(tenant.rest.get(f"{path}/bundle/").json()["events"][-2])
    assert (finished["outcome"], finished["error"]["code"]) == ("cut", "invalid_api_key")


def test_a_stream_outlives_its_tokens_expiry(tenant, provider):
    token, go_on = tenant.token(tenant.key()["key"], expires_in=3), threading.Event()
    provider.will(streaming(chunk("a"), chunk("b"), go_on, ending()))
    with tenant.agent(token).open_stream() as stream:
        eventually(lambda: tenant.statuses(token) == [401])
        tenant.revoke(instance=unique("unrelated"))
        go_on.set()
        assert stream.read().endswith(b"[DONE]\n\n")


def test_an_address_is_revoked_in_any_case(tenant, idp):
    tenant.trust(idp)
    address = f"{unique('Lead')}@Example.com"
    spellings = (address, address.lower(), address.upper())
    credentials = [idp.sign(sub=each) for each in spellings] + [tenant.key(subject=address.upper())["key"]]
    tenant.revoke(subject=address)
    assert tenant.statuses(*credentials) == [401] * 4


def test_a_token_that_has_already_fallen_writes_no_revocation(tenant, idp, install):
    tenant.trust(idp)
    subject = unique("person")
    children = [tenant.token(idp.sign(sub=subject)) for _ in range(2)]
    tenant.revoke(subject=subject)
    before = install.sql("SELECT count(*) FROM tenants_revocation")
    assert [tenant.give_up(child).json() for child in children] == [{}, {}]
    assert install.sql("SELECT count(*) FROM tenants_revocation") == before


def test_a_chosen_instance_name_cannot_get_another_holder_revoked(tenant, idp):
    tenant.trust(idp)
    pod = unique("pod")
    chooser = tenant.agent(tenant.token(tenant.key(subject="c-1")["key"], instance_id=pod))
    others = [
        idp.sign(instance_id=pod),
        tenant.token(tenant.key(subject="c-2")["key"], instance_id=pod),
        tenant.token(tenant.key("other-bot", subject="c-1")["key"], instance_id=pod),
    ]
    (shown,) = chooser.evidence(chooser.chat()).receipt.instances
    tenant.revoke(instance=shown)
    assert tenant.statuses(chooser.key, *others) == [401, 200, 200, 200]
    tenant.revoke(instance=pod)
    assert tenant.statuses(*others) == [401] * 3


def test_a_credential_is_never_taken_as_a_name(tenant):
    key = tenant.key()["key"]
    for kind in ("token", "instance", "subject"):
        for secret in (key, tenant.token(key)[:200]):
            assert tenant.rest.post("/revocations/", json={kind: secret}).status_code == 400


def test_a_revocation_stops_a_call_that_waits_at_a_gate(tenant, provider):
    agent, point, asked, hung_up = tenant.new_agent(), unique("point"), threading.Event(), threading.Event()
    tenant.add("backends", name=point, kind="authzen", url=provider.url)
    tenant.add("policies", name=point, kind="authzen", agents=[agent], backend=point, timeout_seconds=10)
    key = tenant.key(agent)
    provider.will(lambda reply: asked.set() or (reply.wait_for_hangup() and hung_up.set()))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(tenant.call, key["key"])
        assert asked.wait(30)
        tenant.revoke(key=key["id"])
        # Well before the gate's own time is up.
        assert hung_up.wait(5)
        assert waiting.result().status_code == 401


def test_a_jwt_that_is_still_good_after_an_edit_of_its_issuer_gets_its_next_call(tenant, idp, provider):
    issuer, jwt = tenant.trust(idp), idp.sign()
    provider.will(endless)

    def body():
        yield b'{"model": "m", '
        tenant.rest.patch(f"/issuers/{issuer}/", json={"team_claim": "team"}).raise_for_status()
        # So the watch has seen the edit while this call was under the old entry.
        assert b"invalid_api_key" in stream.read()
        yield b'"messages": [{"role": "user", "content": "Hello"}]}'

    with tenant.agent(jwt).open_stream() as stream:
        assert tenant.agent(jwt).http.post("/v1/chat/completions", content=body()).status_code == 200
