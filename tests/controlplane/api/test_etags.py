"""Conditional requests, and the filters of the configuration lists."""

from django.utils import timezone

from gateway.models import KeyUse
from tests.controlplane.api.test_resources import RESOURCES


def send(rest, method, path, body=None, **headers):
    return getattr(rest.client, method)(
        rest.prefix + path, body, content_type="application/json", headers=headers
    )


def test_a_write_from_a_stale_copy_is_refused(rest):
    for resource in RESOURCES:
        created = rest.post(f"{resource.path}/", resource.body)
        path, etag = f"{resource.path}/{created.json()[resource.address]}/", created["ETag"]
        assert rest.get(path)["ETag"] == etag
        cached = send(rest, "get", path, if_none_match=f'"other", W/{etag}')
        assert (cached.status_code, cached.content, cached["ETag"]) == (304, b"", etag)
        stale = '"other"'
        if resource.edit:
            assert send(rest, "patch", path, {}, if_match=etag)["ETag"] == etag
            stale, etag = etag, send(rest, "patch", path, resource.edit, if_match=etag)["ETag"]
            assert send(rest, "patch", path, resource.body, if_match=stale).status_code == 412
        for wrong in (stale, ""):
            refused = send(rest, "delete", path, if_match=wrong)
            assert (refused.status_code, refused.json()["error"]["code"]) == (412, "precondition_failed")
        assert send(rest, "get", path, if_none_match=stale)["ETag"] == etag != stale
        assert send(rest, "delete", path, if_match=f"{stale}, {etag}").status_code == 204
        assert send(rest, "delete", path, if_match="*").status_code == 404


def test_a_tag_moves_with_its_own_object_only(rest, rest_as):
    etag = rest.get("backends/openai/")["ETag"]
    rest.patch("agents/bot/", {"team": "red"})
    assert rest.get("backends/openai/")["ETag"] == etag
    assert send(rest, "patch", "backends/openai/", {"api_key": "sk-new"}, if_match="*").status_code == 200
    assert send(rest, "patch", "backends/openai/", {}, if_match=etag).status_code == 412
    assert send(rest_as("auditor"), "delete", "backends/openai/", if_match=etag).status_code == 403

    first = rest.post("agents/", {"name": "twin"})["ETag"]
    rest.delete("agents/twin/")
    rest.post("agents/", {"name": "twin"})
    assert send(rest, "delete", "agents/twin/", if_match=first).status_code == 412


def test_using_a_key_renews_a_cached_copy_and_stops_no_write(rest):
    created = rest.post("agent-keys/", {"agent": "bot"})
    path = f"agent-keys/{created.json()['id']}/"
    KeyUse.unscoped.create(key_id=created.json()["id"], at=timezone.now())
    assert send(rest, "get", path, if_none_match=created["ETag"]).json()["last_used_at"]
    assert send(rest, "post", f"{path}rotate/", {}, if_match='"other"').status_code == 412
    rotated = send(rest, "post", f"{path}rotate/", {}, if_match=created["ETag"])
    assert (rotated.status_code, rotated["ETag"]) == (
        201,
        rest.get(f"agent-keys/{rotated.json()['id']}/")["ETag"],
    )


def test_filters_narrow_the_configuration_lists(rest):
    rest.post("agents/", {"name": "Help_desk", "team": "red", "backends": ["tools"]})
    rest.post("models/", {"name": "two", "targets": [{"backend": "openai", "model": m} for m in "ab"]})
    rest.post("policies/", {"name": "watch", "kind": "budget", "max_usd": 1, "mode": "observe"})
    for query, field, expected in [
        ("backends/?kind=mcp", "name", ["tools"]),
        ("models/?backend=openai", "name", ["two", "fast"]),
        ("models/?backend=tools", "name", []),
        ("agents/?search=help", "name", ["Help_desk"]),
        ("agents/?search=b_t", "name", []),
        ("agents/?team=red&backend=tools", "name", ["Help_desk"]),
        ("policies/?kind=budget&mode=observe", "name", ["watch"]),
        ("members/?role=admin&search=EXAMPLE", "email", ["admin@example.com"]),
        ("rest-keys/?role=auditor", "role", []),
        ("signing-keys/?purpose=token&active=true", "purpose", ["token"]),
        ("signing-keys/?active=false", "purpose", []),
    ]:
        assert [row[field] for row in rest.get(query).json()["results"]] == expected, query
    for query in ("backends/?kind=mpc", "signing-keys/?active=yes"):
        assert rest.get(query).status_code == 400
