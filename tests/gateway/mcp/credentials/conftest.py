from ipaddress import ip_network
from urllib.parse import parse_qsl, urlsplit

import pytest

from gateway.identity.callers import Caller
from gateway.identity.credentials import Credential
from gateway.mcp.credentials import consent
from tenants.actions.agents import save_agent
from tenants.actions.backends import read_settings, save_backend
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.models import User
from tenants.roles import COMMAND_LINE, Actor
from tenants.snapshot import load_snapshot
from tests.support.authorization import AuthorizationServer
from tests.support.mcp_scripted import Scripted

ADMIN = Actor.operator("admin@example.com", user_id=1000)


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


class Shop:
    """A tenant with one tool backend, and an agent that is granted it."""

    def __init__(self, tenant, server, authority):
        self.tenant, self.server, self.authority = tenant, server, authority
        User.objects.get_or_create(pk=ADMIN.user_id, email=ADMIN.name, is_operator=True)
        with editing(COMMAND_LINE, tenant) as edit:
            save_backend(edit, name="shop", kind="mcp", url=server.url)
            agent = save_agent(edit, name="bot", backends=["shop"])
            for subject in ("", "customer-7"):
                create_agent_key(edit, agent=agent, subject=subject)

    def configure(self, key=None, url=None, **auth):
        with editing(COMMAND_LINE, self.tenant) as edit:
            settings = read_settings("mcp", {"auth": auth})
            save_backend(
                edit, name="shop", kind="mcp", url=url or self.server.url, api_key=key, settings=settings
            )
        self.reload()

    def reload(self):
        self.snapshot = load_snapshot(self.tenant)
        self.backend, self.caller = self.snapshot.backends["shop"], self.caller_for("")

    def caller_for(self, subject):
        (principal,) = (each for each in self.snapshot.principals.values() if each.subject == subject)
        key, credential = f"csa_{subject}".encode(), Credential.of_key(principal)
        return Caller(self.snapshot, principal, key, credential=credential, host=b"gw.test")

    def begin(self, origin="http://gw.test"):
        return consent.begin(ADMIN, self.snapshot, self.backend, f"{origin}/back", f"{origin}/client.json")

    def finish(self, answer, actor=ADMIN):
        consent.finish(actor, self.tenant, self.snapshot, self.backend, answer)
        self.reload()

    def answer(self):
        return query_of(self.authority.allow(self.begin()))

    def connect(self):
        self.configure(kind="consent")
        self.finish(self.answer())


@pytest.fixture
def authority():
    with AuthorizationServer() as server:
        yield server


@pytest.fixture
def shop(transactional_db, tenant, authority, settings):
    settings.COUNTERSIGN_PRIVATE_NETWORKS = [ip_network("127.0.0.1/32")]
    with Scripted() as server:
        authority.protect(server, scopes_supported=["orders"])
        yield Shop(tenant, server, authority)
