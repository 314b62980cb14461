import pytest

from tests.gateway.mcp.upstream.rig import Rig
from tests.support.mcp_scripted import Scripted

KEY = 'sk-k3y/with+"marks"<>'


@pytest.fixture
def era():
    return "legacy"


@pytest.fixture
def backend(era):
    with Scripted(era) as scripted:
        scripted.capabilities |= {"logging": {}, "resources": {"subscribe": True}}
        yield scripted


@pytest.fixture
def rig(transactional_db, tenant, backend):
    return Rig(tenant, backend.url, backend.config("")["kind"], api_key=KEY)
