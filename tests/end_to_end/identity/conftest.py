import pytest

from tests.end_to_end.identity.support import IdentityProvider, Tenant


@pytest.fixture(scope="session")
def _identity_tenant(install, server, _provider):
    return Tenant(install, server, _provider, "identity")


@pytest.fixture
def tenant(_identity_tenant, provider):
    return _identity_tenant


@pytest.fixture
def idp():
    with IdentityProvider() as idp:
        yield idp
