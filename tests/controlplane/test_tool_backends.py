"""A tool backend's settings over REST and in the admin."""

from tenants.models import Backend
from tests.controlplane.admin.test_config import backend, errors, url

CALLER = {"kind": "caller", "audience": "api://shop"}


def test_rest_changes_only_the_settings_that_it_is_sent(rest, acme):
    assert rest.get("backends/tools/").json()["timeout_seconds"] == 60
    assert "timeout_seconds" not in rest.get("backends/openai/").json()
    assert rest.patch("backends/tools/", {"pin_tools": True, "auth": CALLER}).status_code == 200
    as_an_old_client = {"name": "tools", "kind": "mcp", "url": "https://mcp.example.com/v2"}
    read = rest.patch("backends/tools/", as_an_old_client).json()
    assert (read["pin_tools"], read["auth"]) == (True, CALLER)
    assert rest.patch("backends/tools/", read).json() == read
    rest.patch("backends/tools/", {"auth": None})
    assert backend(acme, "tools").settings == {"pin_tools": True}
    assert rest.patch("backends/tools/", {"kind": "openai"}).status_code == 200
    assert backend(acme, "tools").settings == {}


def test_rest_names_a_wrong_setting(rest):
    for name, body, field, said in [
        ("openai", {"pin_tools": False}, "pin_tools", "Only a backend of kind mcp"),
        ("tools", {"pin_tools": "yes"}, "pin_tools", "true or false"),
        ("tools", {"pin_tool": True}, "pin_tool", 'Did you mean "pin_tools"'),
        ("tools", {"auth": {"kind": "oauth"}}, "auth.kind", "not a choice"),
    ]:
        assert said in rest.patch(f"backends/{name}/", body).json()["error"]["fields"][field][0]


def test_the_schema_has_the_settings(rest):
    schemas = rest.client.get("/api/v1/schema/?format=json").json()["components"]["schemas"]
    for name in ("Backend", "BackendRequest", "PatchedBackendRequest"):
        assert "token_url" in schemas[name]["properties"]["auth"]["properties"]


def test_the_admin_saves_settings_and_shows_them_again(operator, acme):
    tools = backend(acme, "tools")
    page, common = url(Backend, tools.pk, "change"), {"kind": "mcp", "url": tools.url}
    entered = {
        "consequential": "refund\npay_*",
        "pin_tools": "on",
        "auth": "kind: caller\naudience: api://shop",
    }
    assert operator.post(page, common | entered).status_code == 302
    expected = {"consequential": ["refund", "pay_*"], "pin_tools": True, "auth": CALLER}
    assert backend(acme, "tools").settings == expected
    form = operator.get(page).context["adminform"].form
    shown = {field.name: field.value() for field in form if field.value() not in (None, False)}
    assert operator.post(page, shown).status_code == 302
    assert backend(acme, "tools").settings == expected
    assert "At header:" in errors(operator.post(page, common | {"auth": "header: Host"}))


def test_the_admin_adds_a_model_backend_with_the_form_as_it_comes(operator, acme):
    form = operator.get(url(Backend, "add")).context["adminform"].form
    shown = {field.name: field.value() for field in form if field.value() not in (None, False)}
    shown |= {"tenant": acme.pk, "name": "new", "kind": "openai", "url": "https://api.example.com/v1"}
    assert "Only a backend of kind mcp" in errors(
        operator.post(url(Backend, "add"), shown | {"pin_tools": "on"})
    )
    assert operator.post(url(Backend, "add"), shown).status_code == 302
