"""Real servers, called over real sockets. Only the model provider is a stand-in."""

import itertools
from contextlib import contextmanager

import pytest

from tests.support.provider import Provider
from tests.support.server import Install, standard_config

_redis_databases = itertools.cycle(range(16))


@contextmanager
def installed(request, folder, provider, mode, **environment):
    """An install with the standard tenant. In production mode, its Celery worker is running."""
    if mode == "production":
        environment.setdefault("DATABASE_URL", request.getfixturevalue("postgres").new_database())
        environment.setdefault(
            "REDIS_URL", request.getfixturevalue("redis_server").url(next(_redis_databases))
        )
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
