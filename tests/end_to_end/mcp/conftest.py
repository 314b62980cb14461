"""Fresh tenants with tool backends, on the shared server or on two workers.

def test_a_call(new_tenant, scripted):
    shop = scripted("modern")
    tenant = new_tenant({"shop": shop}, policies=[{"name": "p", "kind": "tools", "deny": ["shop__x"]}])
    client = tenant.client("shop", "legacy")  # tenant.client() is /mcp
    client.call("echo", {"a": 1})
    tenant.agent().evidence(client.session).of_type("tool.started")
    tenant.add("policies", name="cap", kind="budget", per="agent", max_tool_calls=1)  # tenant.rest
"""

from contextlib import ExitStack
from functools import cache, partial

import pytest

from tests.support.mcp_fixture import Fixture
from tests.support.mcp_scripted import Scripted
from tests.support.server import Install
from tests.support.services import Redis
from tests.support.tenants import Operator, Tenant


@pytest.fixture(scope="session")
def operator(install):
    return Operator(install)


@pytest.fixture(scope="session")
def new_tenant(operator, server):
    """Takes the backends, and then any other key of a config file.

    Backends are a config file's list, such as `[shop.config("shop", api_key_env="KEY")]` with
    `variables={"KEY": "secret"}`, or a dict from names to backends or URLs. Without `agents`, there are
    "bot" and "other-bot", and both are granted every tool backend.
    """
    return partial(Tenant, operator, [server])


@pytest.fixture
def scripted():
    """Starts scripted backends, which end with the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Scripted(*arguments, **options))


@pytest.fixture(scope="session")
def fixture_server():
    """Gives the shared SDK server for "legacy", "modern" or "both"."""
    with ExitStack() as stack:
        yield cache(lambda eras: stack.enter_context(Fixture(eras)))


class Cluster:
    """Two workers on PostgreSQL and Redis, each on a port of its own. A test that kills one restarts it."""

    def __init__(self, install):
        self.install, self.operator = install, Operator(install)
        self.servers = [install.serve(), install.serve()]
        self.new_tenant = partial(Tenant, self.operator, self.servers)

    def restart(self, number):
        self.servers[number].stop()
        self.servers[number] = self.install.serve(port=self.servers[number].port)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, postgres, redis_server):
    # A Redis of its own, since the shared one's databases are handed out again.
    with (
        Redis() as redis,
        Install(
            tmp_path_factory.mktemp("cluster"), DATABASE_URL=postgres.new_database(), REDIS_URL=redis.url()
        ) as install,
    ):
        cluster = Cluster(install)
        yield cluster
        for server in cluster.servers:
            assert "Traceback" not in server.log, server.log
