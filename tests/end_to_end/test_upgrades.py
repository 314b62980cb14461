"""What each release stored still opens. releases/ has a small install of each, with throwaway secrets."""

import json
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.approvals import APPROVER
from tests.support.mcp_client import McpClient
from tests.support.mcp_scripted import Scripted
from tests.support.processes import eventually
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
        yield install, secrets


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_install_opens_whole_and_goes_on_under_a_budget(tmp_path, provider, release):
    kept = Evidence((release / "bundle.json").read_bytes(), (release / "keys.json").read_bytes())
    with restored(tmp_path, release) as (install, secrets):
        install.apply(
            standard_config(provider.url) | {"policies": [{"name": "one", "kind": "budget", "max_turns": 1}]}
        )
        agent = install.serve().agent(secrets["agent_key"])

        assert agent.evidence("closed").bundle == kept.bundle
        assert [agent.chat(session="open").status_code for _ in range(2)] == [200, 403]
        assert agent.evidence("open").receipt.model_calls == 2
        assert agent.evidence("crashed").finished["outcome"] == "uncertain"


def test_a_stored_tool_backend_is_served_under_its_stored_budget(tmp_path):
    release = Path(__file__).with_name("releases") / "0.1.0-with-policies"
    with restored(tmp_path, release) as (install, secrets), Scripted() as shop:
        install.sql(f"UPDATE tenants_backend SET url = '{shop.url}' WHERE name = 'shop'")
        client = McpClient(f"{install.serve().origin}/t/acme/mcp", secrets["agent_key"], "modern")
        denials = [client.try_call(tool).denial for tool in ("shop__echo", "shop__echo")]
        assert denials == [None, "budget_exceeded"]
        counts = "SELECT allowed_tool_calls, blocked_tool_calls FROM gateway_session WHERE name = 'closed'"
        assert install.sql(counts) == [(1, 1)]


def test_earlier_use_and_approvals_reach_the_control_plane(tmp_path):
    release = Path(__file__).with_name("releases") / "0.1.0-with-mcp"
    with restored(tmp_path, release) as (install, secrets):
        # Or a task would forget it, as it does every old one.
        install.sql("UPDATE gateway_approval SET expires_at = datetime('now')")
        api = f"{install.serve().origin}/api/v1/tenants/acme"
        headers = {"Authorization": f"Bearer {secrets['rest_key']}"}

        def listed(path):
            return httpx.get(f"{api}/{path}", headers=headers, trust_env=False, timeout=60).json()["results"]

        def used(by, *figures):
            rows = listed(f"usage/?by={by}&since={first_day}&until={first_day}")
            return {row["group"]: [row[figure] for figure in figures] for row in rows}

        ((first_day,),) = install.sql("SELECT date(min(opened_at)) FROM gateway_session")
        eventually(
            lambda: install.sql("SELECT 1 FROM controlplane_rollupprogress WHERE backfill_before IS NULL")
        )
        assert used("tool", "tool_calls", "refusals") == {"shop__echo": [1, 0], "shop__refund": [1, 1]}
        # The call that the release left running is settled now, and so counts today.
        totals = "SELECT sum(model_calls), sum(cost_usd_nanos) FROM"
        rollups = f"{totals} controlplane_rollup WHERE dimension = 'model' AND name = 'm' AND span = 86400"
        eventually(lambda: install.sql(rollups)[0][0] == 3)
        assert install.sql(rollups) == install.sql(f"{totals} gateway_session")
        (approval,) = listed("approvals/")
        assert (approval["status"], approval["decided_by"]) == ("used", APPROVER)
