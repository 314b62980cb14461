import json
from ipaddress import ip_network
from pathlib import Path

import pytest
from aiohttp import web
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from controlplane import environment
from tenants.models import SigningKey
from tests.support.mcp_scripted import Failure, Scripted
from tests.support.missing import skip_missing
from tests.support.processes import eventually
from tests.support.services import NotInstalled, Redis

CONFIG = """
tenant: acme
backends:
  - {{name: llm, kind: openai, url: "{url}", api_key_env: PROVIDER_KEY}}
models:
  - {{name: gpt-4o-mini, targets: [{{backend: llm}}]}}
  - {{name: "*", targets: [{{backend: llm}}]}}
"""


@pytest.fixture
def doctor(run, model_server, settings, monkeypatch):
    """Runs `doctor` on a healthy tenant, and returns its failing lines beside the result."""
    settings.COUNTERSIGN_PRIVATE_NETWORKS = [ip_network("127.0.0.0/8")]
    if connection.vendor == "sqlite":
        # The test runner made this file, without the command line's umask.
        Path(connection.settings_dict["NAME"]).chmod(0o600)
    monkeypatch.setenv("PROVIDER_KEY", "sk-hunter2")
    run("apply", "-", stdin=CONFIG.format(url=model_server.url))

    def doctor():
        result = run("doctor")
        result.failures = [line for line in result.out.splitlines() if line.startswith("FAIL")]
        assert bool(result.error) == bool(result.failures)
        assert "hunter2" not in str(result)
        return result

    return doctor


def test_a_healthy_installation_passes(doctor, model_server):
    result = doctor()
    assert result.failures == []
    assert "ok   acme keys: decrypt and sign" in result.out
    assert "ok   acme prices" in result.out
    assert model_server.requests == [("/v1/models", "Bearer sk-hunter2")]


def test_a_refused_key_fails_without_the_providers_echo_of_it(doctor, model_server):
    model_server.status, model_server.listing = 401, {"error": "Incorrect API key: sk-hunter2"}
    [failure] = doctor().failures
    assert "acme backend llm: GET /models answered 401. Check the key" in failure


def test_backends_are_reached_through_the_address_guard(doctor, model_server, settings):
    settings.COUNTERSIGN_PRIVATE_NETWORKS = []
    [failure] = doctor().failures
    assert "COUNTERSIGN_PRIVATE_NETWORKS" in failure
    assert model_server.requests == []


def test_tool_backends_are_greeted_and_asked_for_their_tools(doctor, run, closed_port):
    def unlisted(call):
        raise Failure(-32603, "Broken.")

    with Scripted() as old, Scripted("modern") as new, Scripted("jsonrpc") as plain, Scripted() as locked:
        new.handlers["tools/list"] = unlisted
        locked.intercept = lambda call: web.Response(status=401, text=call.headers.get("Authorization"))
        backends = [
            old.config("old", api_key_env="PROVIDER_KEY"),
            new.config("new"),
            plain.config("plain"),
            locked.config("locked", api_key_env="PROVIDER_KEY"),
            locked.config("personal", auth={"kind": "caller"}),
            {"name": "gone", "kind": "mcp", "url": f"http://127.0.0.1:{closed_port}/mcp"},
        ]
        assert not run("apply", "-", stdin=json.dumps({"tenant": "acme", "backends": backends})).error
        out = doctor().out
        assert "ok   acme backend old: speaks MCP 2025-11-25; tools listed: 1" in out
        assert "FAIL acme backend new: It speaks MCP 2026-07-28, but answers tools/list with an error" in out
        assert "ok   acme backend plain: answers; it lists no tools" in out
        assert 'FAIL acme backend locked: The backend "locked" refused the credential' in out
        assert "ok   acme backend personal: answers; each caller has its own credential" in out
        assert (
            'FAIL acme backend gone: The backend "gone" cannot be reached: the connection was refused' in out
        )
        assert old.of("DELETE")[0].headers["Authorization"] == "Bearer sk-hunter2"
        assert not old.sessions
        assert not plain.calls
        plain.intercept = lambda call: web.Response(status=500)
        assert "warn acme backend plain: It answers tools/list with status 500" in doctor().out


def test_a_model_with_no_known_price_is_a_warning(doctor, run):
    run("apply", "-", stdin="tenant: acme\nmodels: [{name: own, targets: [{backend: llm, model: own-7b}]}]")
    result = doctor()
    assert "warn acme model own: No known price for own-7b at llm" in result.out
    assert result.failures == []


def test_a_wrong_master_key_fails(doctor, settings):
    settings.COUNTERSIGN_MASTER_KEY = "another key, " * 4
    [failure] = doctor().failures
    assert "acme keys: The master key does not open" in failure


def test_a_signing_key_that_is_not_the_published_one_fails(doctor):
    key = SigningKey.unscoped.get(purpose="receipt")
    key.set_seed(bytes(32))
    key.save()
    [failure] = doctor().failures
    assert "No receipt key signs as published" in failure


@pytest.mark.parametrize(
    ("name", "mode", "line"),
    [
        ("master.key", 0o644, "FAIL master key: Other users have access. Run: chmod 600"),
        ("", 0o777, "FAIL data folder: Other users have access. Run: chmod 700"),
        ("", 0o755, "warn data folder: Other users have access. Run: chmod 700"),
    ],
)
def test_access_for_other_users_is_reported(doctor, name, mode, line):
    path = environment.data_dir() / name
    private = path.stat().st_mode
    path.chmod(mode)
    try:
        assert f"{line} {path}" in doctor().out
    finally:
        path.chmod(private)


def test_a_pending_migration_fails_and_is_left_pending(doctor):
    MigrationRecorder(connection).migration_qs.filter(app="gateway").delete()
    [failure] = doctor().failures
    assert "countersign migrate" in failure


def test_a_database_from_a_newer_release_fails(doctor):
    MigrationRecorder(connection).record_applied("tenants", "9999_later")
    [failure] = doctor().failures
    assert "newer release" in failure


def test_services_that_are_down_fail_without_their_passwords(install, closed_port):
    address = f"user:hunter2@127.0.0.1:{closed_port}"
    install.environment |= {"DATABASE_URL": f"postgres://{address}/db", "REDIS_URL": f"redis://{address}/0"}
    result = install.run("doctor", check=False)
    assert (result.returncode, result.stderr) == (1, "error: 2 checks failed.\n")
    assert "FAIL database: Check DATABASE_URL" in result.stdout
    assert "FAIL Redis: Check REDIS_URL" in result.stdout
    assert "hunter2" not in result.stdout


def test_with_redis_a_worker_must_answer(install):
    try:
        service = Redis()
    except NotInstalled:
        skip_missing("Redis")
    # The worker stops before Redis does.
    with service, install:
        install.environment["REDIS_URL"] = service.url()
        assert "ok   Redis: answers\nFAIL worker: None answers" in install.run("doctor", check=False).stdout
        install.start("countersign", "worker", "--concurrency", 1)
        eventually(lambda: "ok   worker: answers" in install.run("doctor", check=False).stdout)


def test_a_decision_point_must_answer(doctor, run, model_server, closed_port):
    points = {"up": model_server.url, "down": f"http://127.0.0.1:{closed_port}"}
    backends = [f'{{name: {name}, kind: authzen, url: "{url}"}}' for name, url in points.items()]
    assert run("apply", "-", stdin=f"tenant: acme\nbackends: [{', '.join(backends)}]").status == 0
    result = doctor()
    assert "ok   acme backend up: answers" in result.out
    assert [line.split(":")[0] for line in result.failures] == ["FAIL acme backend down"]
