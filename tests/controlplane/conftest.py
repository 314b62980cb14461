"""Two configured tenants, with someone in every role: `acme`, and `rival`, which must learn nothing of it."""

import json

import pytest
from django.test import Client

from tenants.actions.agents import save_agent
from tenants.actions.backends import save_backend
from tenants.actions.editing import editing
from tenants.actions.keys import create_rest_key
from tenants.actions.members import save_member
from tenants.actions.routes import save_route
from tenants.actions.tenants import create_tenant
from tenants.models import User
from tenants.roles import COMMAND_LINE, Role
from tests.support.journal import Recorder

PROVIDER_KEY = "sk-provider-secret"
PROVIDER_URL = "https://api.example.com/v1"


def _configure(slug, name, members):
    tenant = create_tenant(COMMAND_LINE, slug=slug, name=name)
    with editing(COMMAND_LINE, tenant) as edit:
        for email, role in members.items():
            save_member(edit, email=email, role=role)
        save_backend(edit, name="openai", kind="openai", url=PROVIDER_URL, api_key=PROVIDER_KEY)
        save_backend(edit, name="tools", kind="mcp", url="https://mcp.example.com/mcp")
        save_route(edit, name="fast", targets=[("openai", "gpt-4o-mini")])
        save_agent(edit, name="bot")
    return tenant


@pytest.fixture
def acme(db):
    return _configure("acme", "Acme Labs", {f"{role}@example.com": role for role in Role.values})


@pytest.fixture
def rival(db):
    return _configure("rival", "Rival", {"outsider@example.com": Role.OWNER})


@pytest.fixture
def recorder(acme):
    return Recorder(acme, subject="customer-7")


@pytest.fixture
def closed(recorder):
    """A signed session of acme's, named chat, with one call."""
    return recorder.close(recorder.call("chat", [{"role": "user", "content": "A private question"}]))


@pytest.fixture
def signed_in(acme):
    """signed_in("auditor") is a browser signed in as auditor@example.com."""

    def sign_in(who):
        client = Client()
        client.force_login(User.objects.get(email=f"{who}@example.com"))
        return client

    return sign_in


@pytest.fixture
def owner(signed_in):
    return signed_in("owner")


@pytest.fixture
def outsider(signed_in, rival):
    return signed_in("outsider")


@pytest.fixture
def operator(signed_in):
    User.objects.create_user("operator@example.com", is_operator=True)
    return signed_in("operator")


class Rest:
    """Calls one tenant's REST resources with one key."""

    def __init__(self, key, slug):
        self.key = key
        self.prefix = f"/api/v1/tenants/{slug}/"
        self.client = Client(headers={"Authorization": f"Bearer {key}"})

    def get(self, path):
        return self.client.get(self.prefix + path)

    def post(self, path, body=""):
        return self._send("POST", path, body)

    def patch(self, path, body):
        return self._send("PATCH", path, body)

    def delete(self, path):
        return self.client.delete(self.prefix + path)

    def _send(self, method, path, body):
        data = json.dumps(body) if isinstance(body, dict) else body
        return self.client.generic(method, self.prefix + path, data, "application/json")


@pytest.fixture
def rest_as(acme):
    """rest_as("admin") calls acme with such a key. `of` issues it in another tenant, `at` aims it at one."""

    def connect(role, *, of=acme, at="acme"):
        with editing(COMMAND_LINE, of) as edit:
            return Rest(create_rest_key(edit, role=role)[1], at)

    return connect


@pytest.fixture
def rest(rest_as):
    return rest_as("owner")
