"""What is particular to each kind of configuration."""

from decimal import Decimal

import pytest

from tenants.keys import key_hash
from tenants.models import AgentKey, Backend, ModelRoute, SigningKey
from tests.controlplane.conftest import PROVIDER_KEY, Rest

TARGETS = [{"backend": "openai"}]


def error(response):
    return response.json()["error"]


def test_a_backends_key_is_write_only(rest, acme):
    def stored():
        return Backend.active(acme).get(name="openai").api_key()

    rest.patch("backends/openai/", {"url": "https://api.example.com/v2"})
    assert stored() == PROVIDER_KEY
    answer = rest.patch("backends/openai/", {"api_key": "sk-second"})
    assert stored() == "sk-second"
    for shown in (answer, rest.get("backends/"), rest.get("changes/")):
        assert "sk-" not in shown.text
    assert rest.get("changes/").json()["results"][0]["secret_changed"]
    assert rest.patch("backends/openai/", {"api_key": ""}).json()["has_api_key"] is False


def test_a_stored_key_cannot_be_pointed_at_another_server(rest):
    assert (
        "api_key" in error(rest.patch("backends/openai/", {"url": "https://other.example.com/v1"}))["fields"]
    )


def test_the_servers_environment_cannot_be_named(rest):
    refused = rest.patch("backends/openai/", {"api_key_env": "COUNTERSIGN_MASTER_KEY"})
    assert "Only the command line" in error(refused)["fields"]["api_key_env"][0]


@pytest.mark.parametrize("path", ["backends/openai/", "members/Owner@example.com/"])
def test_what_is_needed_cannot_be_deleted(rest, path):
    refused = rest.delete(path)
    assert (refused.status_code, error(refused)["code"]) == (409, "in_use")


@pytest.mark.parametrize("name", ["a/b/c", "gpt-4.1", "llama3:8b", "*", "org/*", "ends/", "model.json"])
def test_any_model_name_is_an_address(rest, name):
    rest.post("models/", {"name": name, "targets": TARGETS})
    assert rest.get(f"models/{name}/").json()["name"] == name
    assert rest.delete(f"models/{name.replace('/', '%2F')}/").status_code == 204


def test_a_price_is_kept_exactly_and_null_removes_it(rest, acme):
    rest.patch("models/fast/", '{"price": {"input": 0.000000001, "output": 1234.567890123}}')
    assert ModelRoute.active(acme).get().price == {
        "input": Decimal("1e-9"),
        "output": Decimal("1234.567890123"),
    }
    assert rest.patch("models/fast/", {"price": None}).json()["price"] is None


@pytest.mark.parametrize("number", ["-1", "10001", "1e999999999", "1e-999999999", "true", '"NaN"'])
def test_a_price_must_be_sensible(rest, number):
    refused = rest.patch("models/fast/", f'{{"price": {{"input": {number}, "output": 1}}}}')
    assert list(error(refused)["fields"]) == ["price.input"]


def test_nested_mistakes_are_named_with_their_place(rest):
    refused = rest.patch("models/fast/", {"targets": [*TARGETS, {"backend": "openai", "modle": "x"}]})
    assert error(refused)["fields"] == {"targets.1.modle": ['There is no such field. Did you mean "model"?']}


def test_a_new_key_is_shown_once(rest, acme):
    created = rest.post("agent-keys/", {"agent": "bot"})
    secret = created.json()["key"]
    assert created["Cache-Control"] == "no-store"
    assert AgentKey.active(acme).get().hash == key_hash(secret.encode())
    for path in ("agent-keys/", f"agent-keys/{created.json()['id']}/", "changes/"):
        assert secret not in rest.get(path).text


def test_a_rest_key_works_until_it_is_revoked(rest):
    created = rest.post("rest-keys/", {"role": "auditor"}).json()
    auditor = Rest(created["key"], "acme")
    assert auditor.get("agents/").status_code == 200
    rest.delete(f"rest-keys/{created['id']}/")
    assert auditor.get("agents/").status_code == 401


def test_an_admin_cannot_make_or_unmake_owners(rest, rest_as):
    owner_key = rest.get("rest-keys/").json()["results"][0]["id"]
    admin = rest_as("admin")
    refused = [
        admin.post("rest-keys/", {"role": "owner"}),
        admin.delete(f"rest-keys/{owner_key}/"),
        admin.post("members/", {"email": "new@example.com", "role": "owner"}),
        admin.patch("members/admin@example.com/", {"role": "owner"}),
        admin.delete("members/owner@example.com/"),
    ]
    assert [answer.status_code for answer in refused] == [403] * 5


@pytest.mark.parametrize(("path", "address"), [("changes", "id"), ("signing-keys", "kid")])
def test_logs_and_signing_keys_are_read_only_and_sealed(rest, rest_as, rival, path, address):
    newest = rest_as("auditor").get(f"{path}/").json()["results"][0]
    detail = f"{path}/{newest[address]}/"
    assert rest.get(detail).json() == newest
    assert rest.post(f"{path}/", {}).status_code == rest.delete(detail).status_code == 405
    assert rest_as("owner", of=rival, at="rival").get(detail).status_code == 404


def test_signing_keys_show_their_public_half(rest, acme):
    listed = {key["purpose"]: key["public_key"] for key in rest.get("signing-keys/").json()["results"]}
    assert listed["receipt"] == SigningKey.jwks(acme, "receipt")["keys"][0]["x"]
