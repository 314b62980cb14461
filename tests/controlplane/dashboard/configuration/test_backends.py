from ipaddress import ip_network

from controlplane.dashboard.configuration.backend_form import BackendForm
from controlplane.dashboard.configuration.backend_templates import TEMPLATES
from tenants.actions.backends import SETTINGS
from tenants.models import Backend, Change
from tenants.policies.shapes import fields_of
from tenants.tool_auth import Auth
from tests.controlplane.commands.conftest import model_server  # noqa: F401
from tests.controlplane.conftest import PROVIDER_KEY
from tests.controlplane.dashboard.configuration.filling import ACME, errors, send, submit
from tests.controlplane.dashboard.reading import words

LOGIN = "https://login.example.com"


def stored(acme, name):
    return Backend.active(acme).get(name=name)


def test_a_key_is_kept_replaced_and_removed_but_never_shown_or_sent_elsewhere(owner, acme):
    page = "backends/openai/edit/"
    assert submit(owner, page, url="https://api.example.com/v2").status_code == 302
    assert stored(acme, "openai").api_key() == PROVIDER_KEY

    assert "Enter the key again" in errors(submit(owner, page, url="https://other.example.com/v1"))["api_key"]
    refused = submit(owner, page, url="nonsense", api_key="sk-second")
    assert errors(refused).keys() == {"url", "api_key"}
    assert "sk-second" not in refused.text
    assert "not both" in errors(submit(owner, page, api_key="sk-second", remove_key="on"))["remove_key"]

    send(owner, refused, url="https://other.example.com/v1", api_key="sk-second")
    assert stored(acme, "openai").api_key() == "sk-second"
    log = words(owner.get(ACME + "changes/"))
    assert "replaced, never shown" in log
    assert "sk-" not in log + owner.get(ACME + page).text

    submit(owner, page, remove_key="on")
    assert not stored(acme, "openai").has_api_key


def test_every_kind_of_auth_is_saved_and_an_untouched_form_changes_nothing(owner, acme):
    wanted = {name for name in SETTINGS if name != "auth"} | {f"auth_{name}" for name in fields_of(Auth)}
    assert wanted <= BackendForm.base_fields.keys()
    client = {
        "client_id": "gateway",
        "token_url": f"{LOGIN}/token",
        "client_auth": "post",
        "scopes": ["a", "b"],
    }
    page = "backends/tools/edit/"
    for auth in (
        {"header": "X-Key", "prefix": "Token "},
        {"prefix": ""},
        {"kind": "client_credentials", **client, "issuer": LOGIN, "audience": "crm", "resource": ""},
        {"kind": "consent", **client, "authorization_url": f"{LOGIN}/ask", "resource": "urn:crm"},
        {"kind": "exchange", **client},
        {"kind": "caller", "audience": "api://crm"},
        {"kind": "none"},
    ):
        # The fields of the kind before stay filled, as they would in a browser.
        typed = {
            "auth_header": "Authorization",
            "auth_resource": "",
            "auth_audience": "",
            "auth_issuer": "",
            "auth_no_resource": [],
        }
        for name, value in auth.items():
            typed[f"auth_{name}"] = "\n".join(value) if name == "scopes" else value
            typed[f"auth_no_{name}"] = ["on"] if value == "" else []
        key = "" if auth.get("kind") in ("caller", "none") else "secret"
        assert (
            submit(owner, page, api_key=key, consequential="pay_*", pin_tools="on", **typed).status_code
            == 302
        )
        assert stored(acme, "tools").settings == {"auth": auth, "consequential": ["pay_*"], "pin_tools": True}
        changes = Change.of(acme).count()
        assert submit(owner, page).status_code == 302
        assert Change.of(acme).count() == changes

    assert errors(submit(owner, page, timeout_seconds="0")).keys() == {"timeout_seconds"}
    assert errors(submit(owner, page, auth_kind="header", auth_header="Host")).keys() == {"auth_header"}
    both = submit(owner, page, auth_kind="header", auth_prefix="Token ", auth_no_prefix="on")
    assert errors(both).keys() == {"auth_prefix"}
    assert "too many fields" in submit(owner, page, auth_scopes=["a"] * 1001).text
    assert "client_id" in errors(submit(owner, page, auth_kind="client_credentials"))["auth_kind"]


def test_each_template_gives_a_backend_and_no_name_is_shadowed(owner, acme):
    for group in TEMPLATES.values():
        for name, start in group.items():
            url = start.values.get("url") or "https://own.example.com/v1"
            assert (
                submit(owner, f"backends/new/?template={name}", name=f"my-{name}", url=url).status_code == 302
            )
    assert stored(acme, "my-groq").kind == "openai-chat"
    assert "is a private address" in words(owner.get(ACME + "backends/my-ollama/edit/"))
    assert "Connect" in words(owner.get(ACME + "backends/my-mcp-consent/edit/"))
    assert "already exists" in errors(submit(owner, "backends/new/?template=openai"))["name"]

    for name in ("new", "edit", "consent"):
        added = submit(owner, "backends/new/?template=openai", name=name)
        assert owner.get(added.url).context["target"].name == name
    assert submit(owner, "backends/new/remove/").status_code == 302
    assert submit(owner, "backends/openai/remove/").status_code == 409


def test_a_test_says_what_is_wrong(owner, rest, rest_as, model_server, settings):  # noqa: F811
    rest.post(
        "backends/", {"name": "own", "kind": "openai", "url": model_server.url, "api_key": "sk-hunter2"}
    )

    def tried():
        reply = rest.post("backends/own/test/").json()
        page = words(owner.post(ACME + "backends/own/test/"))
        assert reply["message"] in page
        assert all(model in page for model in reply["models"])
        assert "hunter2" not in page
        return reply

    settings.COUNTERSIGN_PRIVATE_NETWORKS = []
    assert "the operator has not allowed it" in tried()["message"]
    settings.COUNTERSIGN_PRIVATE_NETWORKS = [ip_network("127.0.0.0/8")]
    assert rest_as("auditor").post("backends/own/test/").status_code == 403
    assert model_server.requests == []

    model_server.listing = {"data": [{"id": "small"}, {"id": "echo of sk-hunter2"}]}
    assert tried() == {"ok": True, "message": "It answers; models listed: 1.", "models": ["small"]}
    model_server.status = 401
    refused = tried()
    assert not refused["ok"]
    assert "Check the key" in refused["message"]
