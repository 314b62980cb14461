import pytest

from tenants.actions.tenants import create_tenant
from tenants.roles import COMMAND_LINE
from tests.support.journal import Recorder


@pytest.fixture
def tenant():
    return create_tenant(COMMAND_LINE, slug="acme")


@pytest.fixture
def recorder(tenant):
    return Recorder(tenant)
