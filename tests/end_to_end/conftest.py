"""Real servers, called over real sockets. Only the model provider is a stand-in."""

import itertools
import shutil
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from tests.support.mcp_scripted import Scripted
from tests.support.provider import Provider
from tests.support.server import Install, standard_config
from tests.support.services import Redis
from tests.support.tenants import Operator, Tenant

_redis_databases = itertools.cycle(range(16))


@pytest.fixture(scope="session")
def migrated_folder(tmp_path_factory):
    """Migrating takes seconds, so most installs start from a copy of empty tables."""
    install = Install(tmp_path_factory.mktemp("migrated"))
    install.run("migrate")
    return install.folder / "data"


@pytest.fixture(scope="session")
def new_migrated_database(tmp_path_factory, postgres):
    url = postgres.new_database()
    Install(tmp_path_factory.mktemp("migrated"), DATABASE_URL=url).run("migrate")
    return partial(postgres.new_database, like=url)


@contextmanager
def installed(request, folder, provider, mode, **environment):
    """An install with the standard tenant. In production mode, its Celery worker is running."""
    if mode == "production":
        environment.setdefault("DATABASE_URL", request.getfixturevalue("new_migrated_database")())
        environment.setdefault(
            "REDIS_URL", request.getfixturevalue("redis_server").url(next(_redis_databases))
        )
    if "DATABASE_URL" not in environment:
        shutil.copytree(request.getfixturevalue("migrated_folder"), folder / "data")
    with Install(folder, **environment) as install:
        install.apply(standard_config(provider.url))
        if mode == "production":
            install.start("countersign", "worker", "--concurrency", 1)
        install.key = install.agent_key("--scope", "session:content")
        yield install


@pytest.fixture(scope="session")
def _provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(_provider):
    _provider.reset()
    return _provider


@pytest.fixture(scope="session")
def install(request, tmp_path_factory, _provider):
    folder = tmp_path_factory.mktemp("embedded")
    with installed(
        request, folder, _provider, "embedded", COUNTERSIGN_METRICS_TOKEN="metrics-token"
    ) as install:
        yield install


@pytest.fixture(scope="session")
def server(install):
    server = install.serve()
    yield server
    assert "Traceback" not in server.log


@pytest.fixture
def agent(server, install, provider):
    return server.agent(install.key)


@pytest.fixture
def name(request):
    """A session name that no other test uses."""
    return f"s{abs(hash(request.node.nodeid))}"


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
