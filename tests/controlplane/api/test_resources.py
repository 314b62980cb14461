"""What holds for every kind of configuration."""

from dataclasses import dataclass

import pytest

from tenants.models import Change


@dataclass
class Resource:
    path: str
    kind: str
    body: dict
    address: str = "name"
    edit: dict | None = None

    def create(self, rest):
        created = rest.post(f"{self.path}/", self.body)
        assert created.status_code == 201, created.text
        return f"{self.path}/{created.json()[self.address]}/"


RESOURCES = [
    Resource(
        "backends",
        "backend",
        {"name": "local", "kind": "openai-chat", "url": "https://llm.example.com/v1"},
        edit={"kind": "openai"},
    ),
    Resource(
        "models",
        "model",
        {"name": "meta/llama-3.1:*", "targets": [{"backend": "openai", "model": ""}]},
        edit={"price": {"input": 0.15, "output": 0.6}},
    ),
    Resource(
        "agents",
        "agent",
        {"name": "helpdesk.v2", "backends": ["tools"]},
        edit={"allow_unsigned": True, "team": "support"},
    ),
    Resource(
        "policies",
        "policy",
        {"name": "daily", "kind": "budget", "agents": ["b*"], "max_usd": 25},
        edit={"mode": "observe", "max_usd": 0.1},
    ),
    Resource(
        "members", "member", {"email": "new@example.com", "role": "auditor"}, "email", {"role": "admin"}
    ),
    Resource("agent-keys", "agent key", {"agent": "bot", "subject": "c-1", "scopes": ["chat:write"]}, "id"),
    Resource("rest-keys", "REST key", {"role": "auditor"}, "id"),
]
every = pytest.mark.parametrize("resource", RESOURCES, ids=lambda resource: resource.path)
editable = pytest.mark.parametrize("resource", [r for r in RESOURCES if r.edit], ids=lambda r: r.path)


def changes_since(tenant):
    newer = Change.of(tenant).filter(version__gt=tenant.config_version).order_by("id")
    return [(change.verb, change.kind, change.actor[:8]) for change in newer]


@every
def test_an_admin_adds_reads_and_deletes_and_both_changes_are_logged(rest_as, acme, resource):
    admin = rest_as("admin")
    path = resource.create(admin)
    read = admin.get(path).json()
    assert read.items() >= resource.body.items()
    assert admin.get(f"{resource.path}/").json()["results"][0] == read
    assert admin.delete(path).status_code == 204
    assert admin.get(path).status_code == admin.delete(path).status_code == 404
    assert changes_since(acme) == [
        ("added", resource.kind, "REST key"),
        ("removed", resource.kind, "REST key"),
    ]


@editable
def test_patch_changes_only_what_it_names(rest, acme, resource):
    path = resource.create(rest)
    before = rest.get(path).json()
    assert rest.patch(path, resource.edit).json() == rest.get(path).json() == before | resource.edit
    assert changes_since(acme)[1:] == [("changed", resource.kind, "REST key")]


@editable
def test_sending_back_what_was_read_changes_nothing(rest, acme, resource):
    path = resource.create(rest)
    assert rest.patch(path, rest.get(path).json()).status_code == 200
    assert len(changes_since(acme)) == 1


@editable
def test_adding_a_name_twice_is_a_conflict(rest, acme, resource):
    resource.create(rest)
    again = rest.post(f"{resource.path}/", resource.body | resource.edit)
    assert (again.status_code, again.json()["error"]["code"]) == (409, "already_exists")
    assert len(changes_since(acme)) == 1


@editable
def test_a_name_cannot_change(rest, resource):
    refused = rest.patch(resource.create(rest), {resource.address: "owner@example.com"})
    assert list(refused.json()["error"]["fields"]) == [resource.address]


@every
def test_an_auditor_reads_and_changes_nothing(rest, rest_as, acme, resource):
    path = resource.create(rest)
    auditor = rest_as("auditor")
    assert auditor.get(path).status_code == 200
    refused = [auditor.post(f"{resource.path}/", resource.body), auditor.delete(path)]
    if resource.edit:
        refused.append(auditor.patch(path, resource.edit))
    assert {(each.status_code, each.json()["error"]["code"]) for each in refused} == {(403, "forbidden")}
    assert changes_since(acme) == []


@every
def test_another_tenants_object_answers_as_a_missing_one(rest, rest_as, rival, resource):
    path = resource.create(rest)
    missing = rest.get(f"{resource.path}/987654/")
    for slug in ("acme", "rival", "nobody"):
        outsider = rest_as("owner", of=rival, at=slug)
        for answer in (outsider.get(path), outsider.delete(path)):
            assert (answer.status_code, answer.content) == (404, missing.content)
        if resource.edit:
            assert outsider.patch(path, resource.edit).content == missing.content
    assert rest_as("owner", of=rival).post(f"{resource.path}/", resource.body).content == missing.content
    assert (
        rest.get(path).json()
        not in rest_as("owner", of=rival, at="rival").get(f"{resource.path}/").json()["results"]
    )


@every
def test_an_unknown_field_is_refused_by_name(rest, resource):
    refused = rest.post(f"{resource.path}/", resource.body | {"tenant": "rival"})
    assert (refused.status_code, list(refused.json()["error"]["fields"])) == (400, ["tenant"])


@every
def test_no_field_takes_a_wrong_value(rest, acme, resource):
    wrong = [None, 7, 1.5, {"a": {}}, [[]], [None], [{"x": 1}], "nul\0", ["nul\0"], "line\nbreak", "x" * 9000]
    for field in resource.body | (resource.edit or {}):
        for value in wrong:
            if (field, value) not in [("price", None), ("max_usd", None), ("max_usd", 7), ("max_usd", 1.5)]:
                refused = rest.post(f"{resource.path}/", resource.body | {field: value})
                assert refused.status_code == 400, (field, value)
                assert next(iter(refused.json()["error"]["fields"])).startswith(field)
    assert changes_since(acme) == []
