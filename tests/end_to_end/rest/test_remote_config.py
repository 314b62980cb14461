"""`apply` and `export` against a real server, from a machine that has nothing but a REST key."""

import io
import json
import os
import socket
from unittest.mock import patch

import pytest
from django.core.management import CommandError, call_command

from tests.support.server import Install

FILE = """\
tenant: TENANT
x-unused: [{api_key_env: COUNTERSIGN_REST_KEY}]
backends:
  - {name: llm, kind: openai, url: "http://127.0.0.1:9/v1", api_key_env: MY_KEY}
  - {name: inside, kind: mcp, url: "http://[::1]:9/mcp"}
models: [{name: m, targets: [{backend: llm}]}]
agents: [{name: bot}]
policies: [{name: cap, kind: budget, max_tokens: 5, agents: [bott]}]  # Größe
"""


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@pytest.fixture
def remotely(tenant, server, tmp_path):
    """Runs a command in this process, whose settings name no database of the server's."""

    def run(*arguments, file=None, **variables):
        if file is not None:
            (tmp_path / "c.yaml").write_bytes(file if isinstance(file, bytes) else file.encode())
            arguments = ("apply", str(tmp_path / "c.yaml"), *arguments)
        own = {"COUNTERSIGN_SERVER": server.origin, "COUNTERSIGN_REST_KEY": tenant.rest_key}
        output = io.StringIO()
        with patch.dict(os.environ, own | variables):
            try:
                call_command(*arguments, stdout=output, stderr=output)
            except CommandError as error:
                output.write(f"exit {error.returncode}: {error}")
        return output.getvalue().replace(f"{tmp_path}/", "")

    return run


def test_it_says_what_it_would_locally_and_needs_no_data_folder(
    new_tenant, install, server, provider, tmp_path
):
    here, there = new_tenant(), new_tenant()
    (tmp_path / "key").write_text(there.rest_key + "\n")
    laptop = Install(tmp_path, MY_KEY="sk-mine", HTTP_PROXY=provider.url.removesuffix("/v1"))
    laptop.environment["DATABASE_URL"] = "not for a client to read"
    local = Install(tmp_path, **install.environment, MY_KEY="sk-mine")

    def run(machine, tenant, text, *arguments):
        (tmp_path / "c.yaml").write_text(text.replace("TENANT", tenant.slug))
        done = machine.run(*(word.replace("TENANT", tenant.slug) for word in arguments), check=False)
        return done.returncode, *(said.replace(tenant.slug, "TENANT") for said in (done.stdout, done.stderr))

    remote = ("--server", server.origin, "--rest-key-file", "key")
    for text, status, said in [
        (FILE.replace("backend: llm", "backend: lm"), 1, "c.yaml:6:40: models[0].targets[0].backend: There"),
        (FILE, 0, "warning: c.yaml:5:36: backends[1].url: Calls to this private address"),
    ]:
        result = run(laptop, there, text, "apply", "c.yaml", *remote)
        assert result == run(local, here, text, "apply", "c.yaml")
        assert result[0] == status
        assert said in result[2]
    exported = run(laptop, there, "", "export", "--tenant", "TENANT", *remote)[1]
    assert "api_key_env: MY_KEY" in exported
    assert exported.replace("TENANT", here.slug).strip() == here.operator.run("export", "--tenant", here.slug)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.yaml", "key"]

    _, operators_file, warning = run(local, there, "", "export", "--tenant", "TENANT")
    assert "MY_KEY" not in operators_file
    assert 'The backend "llm" has its api_key_env left out: REST key' in warning


def test_dry_runs_pruning_and_versions(tenant, remotely):
    file, before = FILE.replace("TENANT", tenant.slug), tenant.rest.get("config/")
    etag = before.headers["ETag"]
    assert etag == f'"{before.json()["version"]}"'
    assert "- agent other-bot\n" in remotely("--prune", "--dry-run", file=file, MY_KEY="sk-mine")
    tried = tenant.rest.post("config/apply/", json={"file": before.json()["file"], "dry_run": True})
    assert (tried.headers["ETag"], tried.json()["difference"]) == (etag, [])
    assert tenant.rest.get("config/", headers={"If-None-Match": etag}).status_code == 304

    assert "4 added, 2 removed." in remotely("--prune", file=file.encode("utf-16"), MY_KEY="sk-mine")
    assert "No changes." in remotely(file=remotely("export", "--tenant", tenant.slug))
    another = tenant.add("rest-keys", role="admin")["key"]
    exported = remotely("export", "--tenant", tenant.slug, COUNTERSIGN_REST_KEY=another)
    assert "has its api_key_env left out" in exported
    assert "MY_KEY" not in exported
    undo = {"file": before.json()["file"], "prune": True}
    assert tenant.rest.post("config/apply/", json=undo, headers={"If-Match": etag}).status_code == 412
    current = tenant.rest.get("config/").headers["ETag"]
    tried = tenant.rest.post("config/apply/", json=undo | {"dry_run": True}, headers={"If-Match": current})
    assert (tried.headers["ETag"], tried.json()["difference"][0]) == (current, "- policy cap")
    assert tenant.rest.get("changes/?limit=1").json()["results"][0]["actor"].startswith("REST key")


def test_a_key_gets_no_more_than_its_own_tenant(tenant, new_tenant, remotely, install, server):
    auditor = tenant.add("rest-keys", role="auditor")["key"]
    file, version = FILE.replace("TENANT", tenant.slug), tenant.rest.get("config/").headers["ETag"]
    refusals = {remotely(file=f"tenant: {slug}\n") for slug in (new_tenant().slug, "no-such-tenant")}
    assert len(refusals) == 1
    assert refusals.pop().startswith("c.yaml:1:9: tenant: This REST key is of the tenant")
    assert "is not of the tenant" in remotely("export", "--tenant", "acme")

    assert "PROVIDER_KEY" in install.environment.keys() - os.environ.keys()
    assert "PROVIDER_KEY is not set" in remotely(file=file.replace("MY_KEY", "PROVIDER_KEY"))
    assert "holds the REST key" in remotely(file=file.replace("MY_KEY", "COUNTERSIGN_REST_KEY"))
    assert "auditor role may not" in remotely(file=file, MY_KEY="sk-mine", COUNTERSIGN_REST_KEY=auditor)
    assert remotely("export", "--tenant", tenant.slug, COUNTERSIGN_REST_KEY=auditor).startswith("tenant:")
    assert tenant.rest.get("config/").headers["ETag"] == version


def test_a_large_file_is_taken_only_from_those_who_may_apply_it(tenant, remotely, server):
    agents = [{"name": f"agent-{number}-{'x' * 40}", "team": "t" * 40} for number in range(2500)]
    file = json.dumps({"tenant": tenant.slug, "agents": agents}) + "\n" * 3_000_000
    assert "2500 added." in remotely(file=file)
    assert "exit 1: This REST key is unknown" in remotely(file=file, COUNTERSIGN_REST_KEY="csr_unknown")
    assert "over the limit of 4 MiB" in remotely(file=file * 2)
    assert tenant.rest.post("config/apply/", json={"file": file * 2}).status_code == 413
    assert tenant.rest.post("agents/", json={"name": file}).status_code == 413
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as stranger:
        head = "POST /api/v1/tenants/-/config/apply/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999"
        stranger.sendall(f"{head}\r\n\r\n".encode())
        assert stranger.recv(12) == b"HTTP/1.1 401"


def test_a_wrong_call_sends_nothing(remotely, provider, server):
    with patch("httpx.request", side_effect=AssertionError("Something was sent.")):
        for said, arguments, variables in [
            ("Use https", ["--server", "http://gw.example.com"], {}),
            ("Use https", ["--server", "http://localhost.example.com"], {}),
            ("a scheme and a host", ["--server", ""], {}),
            ("a scheme and a host", ["--server", "gw.example.com"], {}),
            ("a scheme and a host", ["--server", f"{server.origin}/t/acme"], {}),
            ("a scheme and a host", ["--server", "https://me:secret@gw.example.com"], {}),
            ("must hold a REST key", [], {"COUNTERSIGN_REST_KEY": ""}),
            ("must hold a REST key", [], {"COUNTERSIGN_REST_KEY": "secret\nmore"}),
            ("never the key", ["--rest-key-file", "csr_secret"], {}),
            ("needs --server", ["--rest-key-file", "key"], {"COUNTERSIGN_SERVER": ""}),
        ]:
            output = remotely("export", "--tenant", "acme", *arguments, **variables)
            assert output.startswith("exit 2:")
            assert said in output
            assert "secret" not in output
        assert remotely(file="tenant: [\n").startswith("c.yaml:2:1: This is not valid YAML")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "Cannot reach" in remotely("export", "--tenant", "acme", "--server", nobody)
    stranger = provider.url.removesuffix("/v1")
    assert "not as Countersign does" in remotely("export", "--tenant", "acme", "--server", stranger)
