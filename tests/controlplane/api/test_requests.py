"""Authentication, bad requests, paging and the schema."""

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from drf_spectacular.validation import validate_schema

from controlplane.api.config import Agents
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key, create_rest_key
from tenants.models import Member, User
from tenants.roles import COMMAND_LINE
from tests.controlplane.conftest import Rest
from tests.support.server import Install

AGENTS = "/api/v1/tenants/acme/agents/"


def outcome(response):
    assert response.json()["error"].keys() == {"code", "message", "fields"}
    return response.status_code, response.json()["error"]["code"]


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer csr_guess", "Basic eDp5", "Bearer é\0"])
def test_only_a_rest_key_gets_in_and_a_cookie_does_not(owner, header):
    refused = owner.get(AGENTS, headers={"Authorization": header})
    assert outcome(refused) == (401, "unauthenticated")
    assert refused["WWW-Authenticate"] == "Bearer"


def test_an_agent_key_is_told_what_it_is(acme):
    with editing(COMMAND_LINE, acme) as edit:
        _, secret = create_agent_key(edit, agent="bot")
    assert "This is an agent key" in Rest(secret, "acme").get("agents/").text


def test_a_key_stops_with_its_creators_account(acme):
    with editing(Member.of(acme).get(role="admin").as_actor(), acme) as edit:
        rest = Rest(create_rest_key(edit, role="admin")[1], "acme")
    assert rest.get("agents/").status_code == 200
    User.objects.filter(email="admin@example.com").update(is_active=False)
    assert rest.get("agents/").status_code == 401


BAD_BODIES = {
    "empty": b"",
    "cut": b'{"name": ',
    "not an object": b"[]",
    "null": b"null",
    "not UTF-8": b'{"name": "\xff"}',
    "half a character": b'{"name": "\\ud800"}',
    "duplicate key": b'{"name": "a", "name": "b"}',
    "NaN": b'{"name": NaN}',
    "long number": b'{"name": %b}' % (b"9" * 9000),
    "long exponent": b'{"name": 1e%b}' % (b"9" * 40),
    "deep": b'{"name": %b}' % (b"[" * 50_000 + b"]" * 50_000),
}


@pytest.mark.parametrize("body", BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_body_must_be_a_json_object(rest, body):
    assert outcome(rest.patch("agents/bot/", body)) == (400, "invalid_json")


def test_a_chunked_body_is_read(tmp_path):
    with Install(tmp_path) as install:
        install.apply({"tenant": "acme"})
        key = install.run("key", "create", "--tenant", "acme", "--role", "admin").stdout.strip()
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        answer = install.serve().http.post(AGENTS, content=iter([b'{"name": ', b'"bot"}']), headers=headers)
    assert answer.request.headers["Transfer-Encoding"] == "chunked"
    assert (answer.status_code, answer.json()["name"]) == (201, "bot")


def test_other_mistakes_have_the_same_shape(rest):
    assert outcome(rest.post("agents/", {"name": "x" * 3_000_000})) == (413, "body_too_large")
    assert outcome(rest.client.post(AGENTS, {"name": "form"})) == (415, "unsupported_media_type")
    assert outcome(rest.client.put(AGENTS)) == (405, "method_not_allowed")
    assert outcome(rest.client.get(AGENTS, headers={"Accept": "text/csv"})) == (406, "not_acceptable")
    assert outcome(rest.client.get(AGENTS, headers={"Host": "elsewhere.example.com"})) == (
        400,
        "invalid_request",
    )
    assert outcome(rest.post("agents", {"name": "no-slash"})) == (404, "not_found")
    for path in ("nothing/", "sessions/not-an-id/", f"changes/{'9' * 40}/"):
        assert outcome(rest.get(path)) == (404, "not_found")


@pytest.mark.parametrize(
    "path",
    [
        "agents/a%00b/",
        "changes/?name=%00",
        "agents/?limit=0",
        "agents/?format=xml",
        "agents/?limit=many",
        "agents/?cursor=abc",
        "sessions/?cursor=12",
        "receipts/?cursor=12",
        "sessions/?state=gone",
        "sessions/?agnet=bot",
    ],
)
def test_a_bad_url_is_refused(rest, path):
    assert outcome(rest.get(path)) == (400, "invalid_request")


@pytest.mark.parametrize(
    ("fault", "expected"), [(OperationalError, (503, "unavailable")), (RuntimeError, (500, "internal_error"))]
)
def test_the_servers_own_faults_have_that_shape_too(rest, monkeypatch, fault, expected):
    def fail(self):
        raise fault("internal detail")

    monkeypatch.setattr(Agents, "rows", fail)
    rest.client.raise_request_exception = False
    answer = rest.get("agents/")
    assert outcome(answer) == expected
    assert "internal detail" not in answer.text


def test_paging_yields_each_row_once_while_rows_are_added(rest):
    for number in range(4):
        rest.post("agents/", {"name": f"a{number}"})
    names, url = [], f"{AGENTS}?limit=2"
    while url:
        page = rest.client.get(url).json()
        names += [agent["name"] for agent in page["results"]]
        url = page["next"]
        rest.post("agents/", {"name": f"late{len(names)}"})
    assert names == ["a3", "a2", "a1", "a0", "bot"]


def test_next_uses_the_public_url_and_keeps_the_filter(rest, settings):
    settings.COUNTERSIGN_PUBLIC_URL = "https://gw.example.com"
    following = rest.get("changes/?kind=backend&limit=1").json()["next"]
    assert following.startswith(
        "https://gw.example.com/api/v1/tenants/acme/changes/?kind=backend&limit=1&cursor="
    )


@pytest.mark.parametrize("path", ["models", "agents", "members", "agent-keys"])
def test_a_list_makes_as_many_queries_for_one_row_as_for_several(rest, path):
    for name in "abc":
        rest.post("models/", {"name": name, "targets": [{"backend": "openai"}]})
        rest.post("agents/", {"name": name, "backends": ["tools"]})
        rest.post("agent-keys/", {"agent": name})
    counts = []
    for limit in (1, 50):
        with CaptureQueriesContext(connection) as queries:
            assert rest.get(f"{path}/?limit={limit}").status_code == 200
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_the_schema_is_valid_and_complete(client):
    schema = client.get("/api/v1/schema/").json()
    validate_schema(schema)
    assert schema["paths"]["/api/v1/tenants/{tenant}/models/{name}/"].keys() == {"get", "patch", "delete"}
    components = schema["components"]["schemas"]
    assert "api_key" in components["BackendRequest"]["properties"]
    assert "api_key" not in components["Backend"]["properties"]
    assert components["PriceRequest"]["properties"]["input"]["maximum"] == 10_000
    assert not components["PriceRequest"]["properties"]["input"].get("exclusiveMaximum")
    for operations in schema["paths"].values():
        assert all(operation["security"] == [{"restKey": []}] for operation in operations.values())
