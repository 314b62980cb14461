"""Every URL, socket and reference between objects: as each role, as another tenant, and signed out."""

import asyncio
import json
import re
from contextlib import contextmanager
from pprint import pformat
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.apps import apps
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from controlplane.admin.site import site
from controlplane.live.consumer import socket_routes
from gateway import threads
from tenants.actions.agents import save_agent
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key, create_rest_key
from tenants.models import User
from tenants.roles import COMMAND_LINE, Role
from tests.controlplane.test_live import connect
from tests.support.access_rules import (
    EVERYONE,
    OUTSIDE_TENANTS,
    PAGES,
    PUBLIC,
    REST,
    SIGNED_IN,
    SOCKETS,
    address,
    url_patterns,
)
from tests.support.furnished import furnish, signed_in_as
from tests.support.html_forms import as_submitted

# Private, so the address guard refuses it before any connection.
NOWHERE = "http://127.0.0.1:9"
METHODS = ("GET", "POST", "PATCH", "DELETE")
# What a request may write although it is refused, or only reads.
BOOKKEEPING = ("django_session", "controlplane_contentread", "controlplane_cacheentry")


@pytest.fixture
def furnished(db):
    return furnish(NOWHERE)


@pytest.fixture
def people(furnished, rival):
    return {who: signed_in_as(who) for who in (*Role.values, "outsider")}


@pytest.fixture
def scripts(furnished, rival):
    with editing(COMMAND_LINE, rival) as edit:
        keys = furnished.rest_keys | {"outsider": create_rest_key(edit, role="owner")[1]}
    return {who: bearing(key) for who, key in keys.items()}


def bearing(key):
    return Client(raise_request_exception=False, headers={"Authorization": f"Bearer {key}"})


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def ask(client, method, url, body=None):
    """The answer, with its text and the tables that it wrote to. What it changed is undone."""
    with undone(), CaptureQueriesContext(connection) as queries:
        if url.startswith("/api/"):
            answer = client.generic(method, url, json.dumps(body or {}), "application/json")
        else:
            answer = client.post(url, body or {}) if method == "POST" else client.generic(method, url)
        answer.body = b"".join(answer) if answer.streaming else answer.content
    written = (re.match(r'(?:INSERT.*? INTO|UPDATE|DELETE FROM) "?(\w+)', each["sql"]) for each in queries)
    answer.written = {match[1] for match in written if match}.difference(BOOKKEEPING)
    return answer


def missing_like(value):
    return (
        uuid4()
        if re.fullmatch("[0-9a-f-]{36}", str(value))
        else 999_999
        if isinstance(value, int)
        else "none"
    )


def faults_of(name, rule, names, clients, visitor_is_turned_away):
    """What each client gets from each method of one tenant's URL, where that is not what the rule says."""
    url, missing = address(name, rule, names), {key: missing_like(value) for key, value in names.items()}
    bodies = {"accept_tools": {"version": names["tool version"]}}
    body = bodies.get(name.replace("withdraw", "accept"))
    for method in METHODS:
        allowed = rule.read if method == "GET" else rule.write
        if allowed == PUBLIC:
            continue
        if ask(clients["owner"], method, url).status_code == 405:
            if allowed and method == "GET":
                yield method, "has a rule and no handler"
            continue
        if allowed is None:
            yield method, "has no rule"
            continue
        for role in EVERYONE & clients.keys():
            answer = ask(clients[role], method, url, body)
            is_refused = answer.status_code in (403, 404)
            if answer.status_code >= 500 or is_refused == (role in allowed):
                yield method, role, answer.status_code
            if answer.written and (is_refused or method == "GET"):
                yield method, role, "wrote to", answer.written
            if b"<marquee" in answer.body and "html" in answer["Content-Type"]:
                yield method, role, "was sent markup"
        if not visitor_is_turned_away(ask(Client(), method, url, body)):
            yield method, "lets a visitor in"
        pairs = [(url, address(name, rule, names, "nobody"))]
        if rule.of:
            pairs.append([address(name, rule, each, "rival") for each in (names, missing)])
        for pair in pairs:
            real, absent = (ask(clients["outsider"], method, each, body) for each in pair)
            if (real.status_code, real.body, real.written) != (404, absent.body, set()):
                yield method, "tells another tenant", pair[0], real.status_code


def leads_to_sign_in(answer):
    return answer.status_code == 302 and "/login/?next=" in answer.url


def test_every_url_and_socket_has_a_rule():
    names = [pattern.name for pattern, namespace in url_patterns() if namespace != "admin"]
    assert sorted(map(str, names)) == sorted([*PAGES, *REST, *OUTSIDE_TENANTS])
    *sockets, refusing_the_rest = socket_routes
    assert ([route.name for route in sockets], str(refusing_the_rest.pattern)) == (list(SOCKETS), "")


def test_pages(furnished, people):
    faults = {
        name: found
        for name, rule in PAGES.items()
        if (found := list(faults_of(name, rule, furnished.names, people, leads_to_sign_in)))
    }
    assert not faults, pformat(faults, width=200)


def test_rest(furnished, scripts, people):
    faults = {
        name: found
        for name, rule in REST.items()
        if (
            found := list(
                faults_of(name, rule, furnished.names, scripts, lambda each: each.status_code == 401)
            )
        )
    }
    assert not faults, pformat(faults, width=200)
    for client in (people["owner"], bearing(furnished.agent_key)):
        assert client.get(reverse("api-tenant", args=["acme"])).status_code == 401


def test_account_pages(furnished, people):
    for name, rule in OUTSIDE_TENANTS.items():
        url = reverse(name, args=[1] * len(rule.of))
        for method in ("GET", "POST"):
            visitor, member = (ask(client, method, url) for client in (Client(), signed_in_as("member")))
            assert leads_to_sign_in(visitor) == (rule.read == SIGNED_IN), (name, method)
            assert member.status_code < 500, (name, method)


def test_the_admin_is_for_operators_alone(furnished, people):
    User.objects.create_user("operator@example.com", is_operator=True)
    operator, patterns = (
        signed_in_as("operator"),
        [each for each, space in url_patterns() if space == "admin"],
    )
    for pattern in patterns:
        if pattern.name not in (None, "login", "logout", "app_list"):
            url = reverse(f"admin:{pattern.name}", args=[1] * pattern.pattern.regex.groups)
            for client in (Client(), people["owner"]):
                assert leads_to_sign_in(client.post(url)), url
    for model in site._registry:
        url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
        assert all(leads_to_sign_in(client.get(url)) for client in people.values()), url
        answer = operator.get(url)
        assert (answer.status_code, "<marquee" in answer.text) == (200, False), url


def test_sockets(furnished, people, monkeypatch):
    monkeypatch.setattr(threads, "run", lambda work, *arguments: sync_to_async(work)(*arguments))
    for module in ("channels.consumer", "channels.generic.websocket"):
        monkeypatch.setattr(f"{module}.aclose_old_connections", lambda: asyncio.sleep(0))

    @async_to_sync
    async def opens(client, path, **options):
        socket = await connect(client, path, **options)
        return bool(socket) and await socket.disconnect(timeout=30) is None

    for route in socket_routes[:-1]:
        rule = SOCKETS[route.name]
        values = iter(["acme", *(furnished.names[each] for each in rule.of)])
        path = "/" + re.sub("<.*?>", lambda _, values=values: str(next(values)), str(route.pattern))
        assert {who for who, client in people.items() if opens(client, path)} == rule.read
        assert not opens(Client(), path)
        assert not opens(people["owner"], path, origin="http://localhost:1")
        assert not (rule.of and opens(people["outsider"], path.replace("acme", "rival")))


def test_markup_stays_text_where_it_is_shown(furnished, people):
    """The tests above find it nowhere as markup. This one shows that they had it before them."""
    escaped = "&quot;&#x27;&gt;&lt;marquee&gt;"
    for name, texts in {
        "session": ["Where is my order?", "I will look.", "look_up", "customer-7", "chat"],
        "sessions": ["agent", "chat"],
        "agents": ["agent"],
        "backend_tools": ["exchange"],
        "approval": ["Damaged\\"],
        "model": ["vendor/model"],
    }.items():
        page = people["owner"].get(address(name, PAGES[name], furnished.names)).text
        assert [text for text in texts if text + escaped not in page] == [], name


def test_a_member_sees_their_own_session_and_no_trace_of_others(furnished, people):
    names = furnished.names | {"session": furnished.names["own session"]}
    assert people["member"].get(address("session", PAGES["session"], names)).status_code == 200
    for name, rule in PAGES.items():
        if rule.read == EVERYONE:
            seen = ask(people["member"], "GET", address(name, rule, names)).body.decode()
            assert not re.search("support-bot|customer-7|still-open|shop|daily|admin@", seen), name


# Each is a URL's name, a body, and the kind of object that THEIRS stands for in it.
THEIRS = "THEIRS"
SSO = {"name": "new", "issuer": NOWHERE, "audience": "a"}
REFERENCES = {
    "tenants.RouteTarget.backend": [
        ("api-models-list", {"name": "new", "targets": [{"backend": THEIRS}]}, "backend"),
        ("new_model", {"name": "new", "targets_backend": THEIRS, "targets_model": ""}, "backend"),
    ],
    "tenants.Agent.backends": [
        ("api-agents-list", {"name": "new", "backends": [THEIRS]}, "tool backend"),
        ("new_agent", {"name": "new", "backends": THEIRS}, "tool backend"),
    ],
    "tenants.AgentKey.agent": [
        *((name, {"agent": THEIRS}, "agent") for name in ("api-agent-keys-list", "new_key", "new_my_key")),
    ],
    "tenants.AgentKey.member": [
        *(
            (name, {"agent": "billing", "member": THEIRS}, "member")
            for name in ("api-agent-keys-list", "new_key")
        ),
    ],
    "tenants.Issuer.agents": [
        ("api-issuers-list", SSO | {"agents": [THEIRS]}, "agent"),
        ("new_issuer", SSO | {"agents": THEIRS}, "agent"),
    ],
    # These name another object with no column for it.
    "by name": [
        ("api-suspensions-list", {"agent": THEIRS}, "agent"),
        ("api-revocations-list", {"agent": THEIRS}, "agent"),
        ("api-revocations-list", {"key": THEIRS}, "key"),
        ("new_revocation", {"kind": "key", "target": THEIRS, "confirmed": "1"}, "key"),
        (
            "api-policies-list",
            {"name": "new", "kind": "approval", "tools": ["*"], "approvers": [THEIRS]},
            "member",
        ),
        ("api-archives-list", {"since": "2027-01-01", "until": "2027-01-02", "agent": THEIRS}, "agent"),
    ],
}
# No request names what these point to: it comes from the URL, from who asks, or from the gateway.
NEVER_NAMED = {
    "controlplane": "ArchivePart.archive Outbox.webhook Delivery.webhook SignInLink.user",
    "tenants": "AcceptedTool.backend Member.user RouteTarget.route AgentKey.replaced_by RestKey.created_by"
    " Invitation.inviting_key Invitation.inviting_user",
}


def test_every_foreign_key_has_a_rule():
    found = {
        f"{model._meta.label}.{field.name}"
        for app in NEVER_NAMED
        for model in apps.get_app_config(app).get_models()
        for field in model._meta.get_fields()
        if field.is_relation and not field.auto_created and field.name != "tenant"
    }
    never_named = {f"{app}.{each}" for app, fields in NEVER_NAMED.items() for each in fields.split()}
    assert found == never_named | REFERENCES.keys() - {"by name"}


def test_another_tenants_object_cannot_be_referred_to(furnished, rival, people, scripts):
    with editing(COMMAND_LINE, rival) as edit:
        save_agent(edit, name="spy", allow_personal_keys=True)
        key = create_agent_key(edit, agent="spy")[0].pk
    own = furnished.names | {"agent": "research"}
    theirs = {"backend": "openai", "tool backend": "tools", "agent": "spy", "member": "outsider@example.com"}
    absent = {"backend": "openay", "tool backend": "toolz", "agent": "spz", "member": "outsidez@example.com"}
    theirs, absent = theirs | {"key": key}, absent | {"key": key + 1000}

    def send(role, name, body, value):
        url, client = reverse(name, args=["acme"]), (scripts if name in REST else people)[role]
        typed = json.loads(json.dumps(body).replace(f'"{THEIRS}"', json.dumps(value)))
        answer = ask(
            client, "POST", url, typed if name in REST else as_submitted(client.get(url).text) | typed
        )
        told = answer.context["form"].errors.as_json() if name in PAGES and answer.status_code == 400 else ""
        return answer.status_code, (answer.text if name in REST else told).replace(str(value), "")

    for name, body, kind in (each for references in REFERENCES.values() for each in references):
        rule = (PAGES | REST)[name]
        for role in rule.write & (scripts if name in REST else people).keys():
            assert send(role, name, body, own[kind])[0] < 400, (name, role)
            refused = send(role, name, body, theirs[kind])
            assert refused[0] == 400, (name, role)
            assert refused == send(role, name, body, absent[kind]), (name, role)
