"""A call sent after a revocation is saved is refused on every worker: two processes on PostgreSQL."""

import itertools

import pytest

from tests.end_to_end.identity.support import IdentityProvider, Tenant, unique
from tests.support.server import Install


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


@pytest.mark.parametrize("tries", [14, pytest.param(1000, marks=pytest.mark.slow)])
def test_the_call_after_a_revocation_is_refused_on_every_worker(fleet, provider, tries):
    tenant, servers = fleet
    with IdentityProvider() as idp:
        tenant.trust(idp)
        cases = itertools.islice(credentials_and_their_ends(tenant, idp), tries)
        for number, (credential, route, target) in enumerate(cases):
            # Both workers now hold it in their caches.
            assert [tenant.call(credential, server).status_code for server in servers] == [200, 200]
            saver, other = servers[number % 2], servers[1 - number % 2]
            request = {"json": target} if target else {"data": {"token": credential}}
            headers = {"Authorization": f"Bearer {tenant.rest_key}"}
            assert "receipt" in saver.http.post(f"/t/acme/{route}", headers=headers, **request).json()
            assert [tenant.call(credential, server).status_code for server in (other, saver)] == [401, 401]
    assert len(provider.received) == 2 * tries


def test_an_assertion_spent_on_one_worker_is_spent_on_the_other(fleet):
    tenant, servers = fleet
    with IdentityProvider() as idp:
        tenant.trust(idp, use="assertions", required_claims={"sub": "alice"})
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": idp.sign()}
        assert [server.http.post("/t/acme/v1/token", data=form).status_code for server in servers] == [
            200,
            400,
        ]
