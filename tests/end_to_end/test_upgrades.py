"""What each release stored still opens. releases/ has a small install of each, with throwaway secrets."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.server import Evidence, Install, standard_config

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_released_install_opens_whole_and_goes_on_under_a_budget(tmp_path, provider, release):
    secrets = json.loads((release / "secrets.json").read_text())
    kept = Evidence((release / "bundle.json").read_bytes(), (release / "keys.json").read_bytes())
    # Its open session has been idle since the release.
    settings = {"COUNTERSIGN_MASTER_KEY": secrets["master_key"], "COUNTERSIGN_IDLE_SECONDS": "1000000000"}
    with Install(tmp_path, **settings) as install:
        (tmp_path / "data").mkdir(0o700)
        with closing(install.connect()) as database:
            database.executescript((release / "database.sql").read_text())
        install.apply(
            standard_config(provider.url) | {"policies": [{"name": "one", "kind": "budget", "max_turns": 1}]}
        )
        agent = install.serve().agent(secrets["agent_key"])

        assert agent.evidence("closed").bundle == kept.bundle
        assert [agent.chat(session="open").status_code for _ in range(2)] == [200, 403]
        assert agent.evidence("open").receipt.model_calls == 2
        assert agent.evidence("crashed").finished["outcome"] == "uncertain"
