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
from functools import cache

import pytest

from tests.support.mcp_fixture import Fixture


@pytest.fixture(scope="session")
def fixture_server():
    """Gives the shared SDK server for "legacy", "modern" or "both"."""
    with ExitStack() as stack:
        yield cache(lambda eras: stack.enter_context(Fixture(eras)))
