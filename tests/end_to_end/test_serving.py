import re
import shlex
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.end_to_end.conftest import installed
from tests.support.approvals import Approver, sign_in
from tests.support.processes import eventually, free_port
from tests.support.server import Install

METRICS_KEY = {"Authorization": "Bearer metrics-token"}


def series(server):
    text = server.http.get("/metrics", headers=METRICS_KEY).raise_for_status().text
    return dict(line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("countersign_"))


def take_the_demo(install):
    """Follow what `serve --demo` prints, as a new user would."""
    server = install.serve("--demo")
    printed = eventually(lambda: "/close" in server.log and server.log)
    assert "stand-in, not a real model" in printed
    assert "\nVALID\n" in printed
    assert "2 allowed, and 1 blocked" in printed
    assert re.search(r"Approved +shop__refund, by \S+@\S+ .*by the demo itself", printed)
    snippet = re.search(r"from openai.*?\.content\)\n", printed, re.DOTALL)[0]
    answer = subprocess.run(
        [sys.executable, "-c", snippet], env={}, capture_output=True, text=True, check=True
    )
    assert "stand-in, not a real model. You said: Say hello." in answer.stdout

    page = sign_in(server.http, re.search(r"Sign in: +(\S+)", printed)[1])
    assert "demo-tour" in server.http.get("/tenants/demo/sessions/").text
    assets = re.findall(r'"(/static/[^"]+)"', page.text)
    assert any(".css" in asset for asset in assets)
    assert {server.http.get(asset).status_code for asset in assets} == {200}

    _, url, *options, body = shlex.split(printed[printed.rindex("\ncurl ") :].replace("\\\n", ""))
    headers = dict(option.split(": ") for option in options if not option.startswith("-"))
    with ThreadPoolExecutor() as pool:
        refund = pool.submit(server.http.post, url, headers=headers, content=body)
        Approver(server.http, "demo").decide()
        assert "Pretended to refund $750" in refund.result().text
    return server


def test_the_demo_runs_with_nothing_set_up_and_again_after_a_restart(tmp_path):
    with Install(tmp_path, COUNTERSIGN_PRIVATE_NETWORKS="") as install:
        for _ in range(2):
            take_the_demo(install).stop()
        assert install.sql("SELECT * FROM tenants_addressallowance") == []
        assert [password[0] for (password,) in install.sql("SELECT password FROM tenants_user")] == ["!"]
    modes = {
        stat.S_IMODE(path.stat().st_mode) for path in [tmp_path / "data", *(tmp_path / "data").iterdir()]
    }
    assert modes == {0o700, 0o600}


def test_metrics_need_the_token_and_no_caller_can_add_a_series(server, agent):
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Bearer {agent.key}"}):
        assert server.http.get("/metrics", headers=headers).status_code == 401
    before = series(server)
    agent.chat(session="a-new-name")
    agent.chat(model="a-new-model")
    after = series(server)
    assert before.keys() == after.keys()
    for name in (
        'countersign_attempts_total{outcome="completed"}',
        'countersign_errors_total{code="model_not_found"}',
    ):
        assert float(after[name]) == float(before[name]) + 1


def test_only_gateway_serves_agents_and_no_pages_and_has_no_open_metrics(request, tmp_path, provider):
    with installed(request, tmp_path, provider, "embedded") as install:
        server = install.serve("--only", "gateway")
        assert server.agent(install.key).chat().status_code == server.http.get("/health").status_code == 200
        assert server.http.get("/admin/").status_code == 404
        assert server.http.get("/metrics", headers={"Authorization": "Bearer"}).status_code == 401


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        (["serve", "--workers", 2], {}, "PostgreSQL and Redis"),
        (["worker"], {}, "REDIS_URL"),
        (["serve"], {"COUNTERSIGN_PRIVATE_NETWORKS": "ten"}, "COUNTERSIGN_PRIVATE_NETWORKS"),
        (["serve"], {"COUNTERSIGN_MASTER_KEY": "short"}, "32 random characters"),
        (["serve", "--port", 0], {"COUNTERSIGN_MASTER_KEY": "another key " * 4}, "master key does not open"),
        (["serve", "--port", 0], {}, "Another server"),
        (
            ["serve", "--port", 0],
            {"DATABASE_URL": f"postgres://127.0.0.1:{free_port()}/x"},
            "Cannot open the database",
        ),
    ],
)
def test_a_wrong_start_says_why(install, server, arguments, environment, cause):
    failed = Install(install.folder, **environment).run(*arguments, check=False)
    assert (failed.returncode, cause in failed.stderr, "Traceback" in failed.stderr) == (1, True, False)


def test_pages_take_no_endless_body(server):
    assert server.http.post("/accounts/login/", content=iter([bytes(2**18), b"x"])).status_code == 413


def test_an_unknown_command_is_a_wrong_call_with_a_suggestion(install):
    failed = install.run("aply", check=False)
    assert (failed.returncode, 'Did you mean "apply"?' in failed.stderr) == (2, True)


def test_a_taken_port_is_named(install, server):
    assert f"port {server.port}" in install.run("serve", "--port", server.port, check=False).stderr
