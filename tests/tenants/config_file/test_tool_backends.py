"""A tool backend's settings in the config file."""

import json

import pytest
import yaml

from tenants.config_file.applying import apply_config
from tenants.config_file.difference import describe_change
from tenants.config_file.exporting import export_config
from tenants.config_file.findings import InvalidConfig
from tenants.config_file.reading import read_config
from tenants.models import Backend, Tenant
from tenants.roles import COMMAND_LINE

pytestmark = pytest.mark.django_db

TOKEN_URL = "https://login.example.com/token"
CLIENT = {"kind": "client_credentials", "client_id": "0123", "token_url": TOKEN_URL}
SECRET = {"KEY": "client-secret"}


def apply(variables=SECRET, **fields):
    backend = {"name": "shop", "kind": "mcp", "url": "https://mcp.example.com/mcp"} | fields
    source = json.dumps({"tenant": "acme", "backends": [backend]}).encode()
    return apply_config(COMMAND_LINE, read_config(source), variables)


def refusal(*variables, **fields):
    with pytest.raises(InvalidConfig) as raised:
        apply(*variables, **fields)
    (mistake,) = raised.value.mistakes
    return f"{mistake.place.path}: {mistake.message}"


def test_settings_are_exported_logged_and_reset():
    settings = {
        "consequential": ["refund*"],
        "pin_tools": True,
        "timeout_seconds": 5,
        "auth": CLIENT | {"resource": ""},
    }
    apply(api_key_env="KEY", **settings)
    exported = export_config(Tenant.objects.get())
    assert yaml.safe_load(exported)["backends"][0].items() >= settings.items()
    assert not apply_config(COMMAND_LINE, read_config(exported.encode()), {}).changes
    (change,) = apply(api_key_env="KEY", **settings | {"pin_tools": False, "timeout_seconds": 9}).changes
    assert list(describe_change(change))[1:] == [
        "    timeout_seconds: 5 -> 9",
        "    pin_tools: true -> (default)",
    ]
    apply(auth={"kind": "none"})
    backend = Backend.unscoped.get()
    assert (backend.settings, backend.has_api_key) == ({"auth": {"kind": "none"}}, False)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"kind": "openai", "timeout_seconds": 60}, "timeout_seconds: Only a backend of kind mcp or jsonrpc"),
        ({"timeout_seconds": 0}, "timeout_seconds: Use 1 or more"),
        ({"pin_tool": True}, 'Did you mean "pin_tools"'),
        ({"auth": "none"}, "auth: Expected keys and values, such as {kind: …}"),
        ({"auth": {"header": "Mcp-Session-Id"}}, "auth.header: header names one that the protocol uses"),
        ({"auth": {"header": "Content-Length"}}, "the protocol uses"),
        ({"auth": {"header": "X-Countersign-Intent"}}, "the protocol uses"),
        ({"auth": {"header": "X-API-Key: abc"}}, "auth.header: header is only a name"),
        ({"auth": {"header": "X-API-Key\n"}}, "auth.header"),
        ({"auth": {"prefix": "a\r\nb: c"}}, "auth.prefix"),
        ({"auth": {"client_id": "a"}}, "client_id is for auth of kind client_credentials or consent"),
        ({"auth": CLIENT | {"client_secret": "s"}}, "Keep keys out of this file"),
        (
            {"auth": CLIENT | {"token_url": "http://login.example.com"}},
            "auth.token_url: token_url is not usable. Use https",
        ),
        ({"auth": CLIENT}, "Give the client's secret"),
        ({"auth": CLIENT | {"token_url": None}, "api_key_env": "KEY"}, "auth: Set issuer or token_url"),
        ({"auth": {"kind": "consent", "token_url": TOKEN_URL}}, "both authorization_url and token_url"),
        ({"auth": {"kind": "exchange", "audience": "other"}}, "is for an exchange at a token_url"),
        ({"auth": {"kind": "caller"}, "api_key_env": "KEY"}, "takes no key"),
    ],
)
def test_mistakes_are_named(fields, said):
    assert said in refusal(**fields)


def test_a_stored_secret_follows_no_edit_to_another_server():
    apply(auth=CLIENT, api_key_env="KEY")
    for edit in [
        {"auth": CLIENT | {"token_url": "https://login.example.com/other/token"}},
        {"auth": CLIENT | {"token_url": None, "issuer": "https://other.example.com"}},
        {"auth": {"kind": "header"}},
        {"auth": CLIENT, "url": "https://other.example.com/mcp"},
        {"kind": "openai"},
    ]:
        assert "Enter the key again" in refusal({}, **edit)
        assert "Enter the key again" in refusal({}, api_key_env="KEY", **edit)
    apply({}, auth=CLIENT | {"scopes": ["read"]})
    assert Backend.unscoped.get().api_key() == "client-secret"
