import pytest
from hypothesis import HealthCheck, settings

from tests.support.missing import skip_missing
from tests.support.services import NotInstalled, Postgres, Redis

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("django_db") or {"db", "transactional_db"} & set(item.fixturenames):
            item.add_marker("database")


def _running(service):
    try:
        server = service()
    except NotInstalled as missing:
        skip_missing(str(missing))
    with server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    yield from _running(Postgres)


@pytest.fixture(scope="session")
def redis_server():
    yield from _running(Redis)
