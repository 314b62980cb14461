import pytest

from tests.support.approvals import Desk


@pytest.fixture
def desk(tenant):
    return Desk(tenant)
