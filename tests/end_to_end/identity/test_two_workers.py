"""A call sent after a revocation is saved is refused on every worker: two processes on PostgreSQL."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.end_to_end.identity.support import IdentityProvider, Tenant, unique
from tests.support.server import HELLO, Install


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, postgres, _provider):
    """With no Redis, so that nothing but the database can tell one worker what the other saved."""
    with Install(tmp_path_factory.mktemp("fleet"), DATABASE_URL=postgres.new_database()) as install:
        servers = [install.serve(), install.serve()]
        yield Tenant(install, servers[0], _provider, "acme"), servers
        assert not any("Traceback" in server.log for server in servers)


def credentials_and_their_ends(tenant, idp):
    """Each way to revoke in turn: a credential, and the route and body that end it."""
    operator = "admin/v1/revocations"
    while True:
        key = tenant.key()
        yield tenant.token(key["key"]), "v1/revoke", None
        instance = unique("pod")
        yield tenant.token(key["key"], instance_id=instance), operator, {"instance": instance}
        yield key["key"], operator, {"key": key["id"]}
        yield idp.sign(), "v1/revoke", None
        jti, subject = unique("jti"), unique("person")
        yield tenant.token(idp.sign(jti=jti)), operator, {"token": jti}
        yield idp.sign(sub=subject), operator, {"subject": subject}
        yield tenant.token(tenant.key("other-bot")["key"]), operator, {"agent": "other-bot"}


# Two routes that admit a call, and two that check for themselves.
ROUTES = [
    ("POST", "chat/completions", {"model": "m", "messages": HELLO}),
    ("POST", "tools/check", {"tool": "search"}),
    ("GET", "models", None),
    ("GET", "budgets", None),
]


def status(server, credential, route):
    method, path, body = route
    headers = {"Authorization": f"Bearer {credential}"}
    return server.http.request(method, f"/t/acme/v1/{path}", json=body, headers=headers).status_code


@contextmanager
def bystanders(servers, credential):
    """Keeps each worker's shared queries and batches busy, so that a revocation can land in mid-query."""
    done = threading.Event()

    def keep_calling(server):
        routes = itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(ROUTES))
        return {status(server, credential, route) for route in routes}

    with ThreadPoolExecutor(len(servers)) as pool:
        seen = pool.map(keep_calling, servers)
        try:
            yield
        finally:
            done.set()
    assert list(seen) == [{200}] * len(servers)


@pytest.mark.parametrize("tries", [28, pytest.param(1000, marks=pytest.mark.slow)])
def test_the_call_after_a_revocation_is_refused_on_every_worker(fleet, provider, tries):
    tenant, servers = fleet
    with IdentityProvider() as idp, bystanders(servers, tenant.token(tenant.key()["key"])):
        tenant.trust(idp)
        cases = itertools.islice(credentials_and_their_ends(tenant, idp), tries)
        # Seven ways and four routes, so every pair comes up.
        for number, ((credential, way, target), route) in enumerate(zip(cases, itertools.cycle(ROUTES))):
            # Both workers now hold it in their caches.
            assert [status(server, credential, route) for server in servers] == [200, 200]
            saver, other = servers[:: 1 if number // 4 % 2 else -1]
            request = {"json": target} if target else {"data": {"token": credential}}
            headers = {"Authorization": f"Bearer {tenant.rest_key}"}
            assert "receipt" in saver.http.post(f"/t/acme/{way}", headers=headers, **request).json()
            sent = (*route[:2], route[2] | {"user": "revoked"}) if route is ROUTES[0] else route
            assert [status(server, credential, sent) for server in (other, saver)] == [401, 401]
    assert not any("user" in request.json for request in provider.received)


def test_an_assertion_spent_on_one_worker_is_spent_on_the_other(fleet):
    tenant, servers = fleet
    with IdentityProvider() as idp:
        tenant.trust(idp, use="assertions", required_claims={"sub": "user-5"})
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": idp.sign()}
        assert [server.http.post("/t/acme/v1/token", data=form).status_code for server in servers] == [
            200,
            400,
        ]
