"""What each release stored still opens. releases/ has a small install of each, with throwaway secrets."""

import json
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.mcp_client import McpClient
from tests.support.mcp_scripted import Scripted
from tests.support.server import Evidence, Install, standard_config

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())


@contextmanager
def restored(folder, release):
    secrets = json.loads((release / "secrets.json").read_text())
    # Its open session has been idle since the release.
    settings = {"COUNTERSIGN_MASTER_KEY": secrets["master_key"], "COUNTERSIGN_IDLE_SECONDS": "1000000000"}
    with Install(folder, **settings) as install:
        (folder / "data").mkdir(0o700)
        with closing(install.connect()) as database:
            database.executescript((release / "database.sql").read_text())
        yield install, secrets["agent_key"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_install_opens_whole_and_goes_on_under_a_budget(tmp_path, provider, release):
    kept = Evidence((release / "bundle.json").read_bytes(), (release / "keys.json").read_bytes())
    with restored(tmp_path, release) as (install, key):
        install.apply(
            standard_config(provider.url) | {"policies": [{"name": "one", "kind": "budget", "max_turns": 1}]}
        )
        agent = install.serve().agent(key)

        assert agent.evidence("closed").bundle == kept.bundle
        assert [agent.chat(session="open").status_code for _ in range(2)] == [200, 403]
        assert agent.evidence("open").receipt.model_calls == 2
        assert agent.evidence("crashed").finished["outcome"] == "uncertain"


def test_a_stored_tool_backend_is_served_under_its_stored_budget(tmp_path):
    release = Path(__file__).with_name("releases") / "0.1.0-with-policies"
    with restored(tmp_path, release) as (install, key), Scripted() as shop:
        install.sql(f"UPDATE tenants_backend SET url = '{shop.url}' WHERE name = 'shop'")
        client = McpClient(f"{install.serve().origin}/t/acme/mcp", key, "modern")
        denials = [client.try_call(tool).denial for tool in ("shop__echo", "shop__echo")]
        assert denials == [None, "budget_exceeded"]
        counts = "SELECT allowed_tool_calls, blocked_tool_calls FROM gateway_session WHERE name = 'closed'"
        assert install.sql(counts) == [(1, 1)]
