from datetime import UTC, datetime, timedelta

from tests.end_to_end.identity.support import unique
from tests.support.processes import eventually


def test_scopes_decide_what_a_key_may_do(tenant, name):
    narrow = tenant.agent(tenant.key(scopes=["chat:*"])["key"])
    assert narrow.chat(session=name).status_code == 200
    assert narrow.close(name).json()["error"]["code"] == "insufficient_scope"
    closer = tenant.agent(tenant.key(scopes=["session:*", "tool:github__*"])["key"])
    assert closer.chat().status_code == 403
    assert closer.close(name).status_code == 200


def test_a_key_and_its_tokens_end_when_it_expires(tenant):
    key = tenant.key(expires_at=(datetime.now(UTC) + timedelta(seconds=3)).isoformat())["key"]
    token = tenant.token(key)
    assert tenant.statuses(key, token) == [200, 200]
    eventually(lambda: tenant.statuses(key, token) == [401, 401])


def test_last_use_counts_a_keys_tokens_too(tenant):
    used, parent, idle = tenant.key(), tenant.key(), tenant.key()
    assert tenant.statuses(used["key"], tenant.token(parent["key"])) == [200, 200]

    def last_use(key):
        return tenant.rest.get(f"/agent-keys/{key['id']}/").json()["last_used_at"]

    eventually(lambda: last_use(used) and last_use(parent))
    assert last_use(idle) is None


def test_both_keys_work_during_a_rotations_overlap_and_only_the_new_one_after(tenant):
    first = tenant.key(subject="c-1", team="red", scopes=["chat:write"])
    second = tenant.rest.post(f"/agent-keys/{first['id']}/rotate/").json()
    assert (second["subject"], second["team"], second["scopes"]) == ("c-1", "red", ["chat:write"])
    token = tenant.token(second["key"])
    assert tenant.statuses(first["key"], second["key"], token) == [200, 200, 200]
    third = tenant.add(f"agent-keys/{second['id']}/rotate", overlap_seconds=0)
    assert tenant.statuses(second["key"], token, third["key"]) == [401, 401, 200]
    assert "already rotated" in tenant.rest.post(f"/agent-keys/{first['id']}/rotate/").text


def test_personal_keys_share_one_subject_and_end_with_the_membership(tenant):
    email = f"{unique('dev')}@example.com"
    tenant.add("members", email=email, role="auditor")
    keys = [tenant.key(agent, member=email)["key"] for agent in ("bot", "other-bot")]
    first, second = [agent.evidence(agent.chat()).receipt for agent in map(tenant.agent, keys)]
    assert first.subject == second.subject is not None
    token = tenant.token(keys[0])
    assert tenant.claims(token)["sub"] == email
    tenant.rest.delete(f"/members/{email}/").raise_for_status()
    tenant.add("members", email=email, role="auditor")
    assert tenant.statuses(*keys, token) == [401, 401, 401]
