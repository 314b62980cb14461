"""Schemathesis against a real server and a tenant that has something of everything."""

import json
import re
import subprocess
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import httpx
import pytest
from aiohttp import web

from controlplane.api.examples import BODIES
from controlplane.api.reference.operations import resources
from tests.end_to_end.conftest import installed
from tests.end_to_end.rest.steering import COLLEAGUE, confined
from tests.support.approvals import Approver, sign_in
from tests.support.installs import INSTALLS, from_pypi
from tests.support.processes import eventually
from tests.support.server import PRICE
from tests.support.tenants import Operator, Tenant
from tests.support.threaded_server import ThreadedServer

VERSION = "4.32.5"
ROOT = str(Path(__file__).parents[3])
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
APPROVAL = {"name": "refunds", "kind": "approval", "tools": ["shop__refund"], "wait_seconds": 0}


class Sink(ThreadedServer):
    """The only server that a fuzzed tenant is ever configured to call."""

    async def handle(self, request):
        return web.json_response({"data": [], "keys": []})


@pytest.fixture
def sink():
    with Sink() as sink:
        yield f"http://127.0.0.1:{sink.port}"


@pytest.fixture
def populate(provider, scripted, sink):
    def populate(new_tenant):
        shop = scripted("modern")
        shop.add("refund")
        tenant = new_tenant(
            [{"name": "provider", "kind": "openai", "url": provider.url}, shop.config("shop")],
            models=[{"name": "m", "targets": [{"backend": "provider"}], "price": PRICE}],
            agents=[{"name": name, "backends": ["shop"]} for name in ("helpdesk", "bot")],
        )
        tenant.add("members", email=COLLEAGUE, role="owner")
        tenant.add("policies", **BODIES["policies_create"], max_turns=4, alert_at=[25])
        tenant.add("policies", **APPROVAL, approvers=[COLLEAGUE])
        tenant.add("webhooks", **confined(BODIES["webhooks_create"], sink))
        agent = tenant.agent(subject="customer-7")
        agent.chat(session="done").raise_for_status()
        agent.close("done").raise_for_status()
        agent.chat(session="open").raise_for_status()
        assert tenant.client("shop").try_call("refund", {"amount": 900}).denial == "approval_pending"
        _approve(tenant)
        tenant.add("revocations", instance="gone")
        tenant.add("suspensions", agent="bot")
        for resource in ("issuers", "invitations"):
            tenant.add(resource, **confined(BODIES[f"{resource}_create"], sink))
        today = datetime.now(UTC).date()
        period = {"since": str(today - timedelta(days=1)), "until": str(today), "content": True}
        archive = tenant.rest.post("archives/", json=period).raise_for_status().json()
        tenant.rest.post("webhooks/alerts/test/").raise_for_status()
        download, zip_only = f"archives/{archive['id']}/download/", {"Accept": "application/zip"}
        eventually(lambda: tenant.rest.get(download, headers=zip_only).is_success, 60)
        eventually(lambda: tenant.rest.get("webhook-deliveries/?state=delivered").json()["results"], 60)
        return tenant

    return populate


def _approve(tenant):
    origin = tenant.servers[0].origin
    with httpx.Client(base_url=origin, timeout=60, trust_env=False) as http:
        sign_in(http, tenant.operator.run("sign_in_link", "--email", COLLEAGUE, "--url", origin))
        Approver(http, tenant.slug).decide()


def _installed(program):
    """In a venv of its own, because Schemathesis needs an older jsonschema-rs than the product uses."""
    python = from_pypi(INSTALLS / f"schemathesis-{VERSION}", f"schemathesis=={VERSION}", "httpx")
    return python.with_name(program)


def fuzz(tenant, sink, folder, *options):
    server, statuses = tenant.servers[0], folder / "statuses"
    plan = {"url": str(tenant.rest.base_url), "key": tenant.rest_key, "sink": sink, "statuses": str(statuses)}
    run = subprocess.run(
        [
            *(_installed("schemathesis"), "run", f"{server.origin}/api/v1/schema/", *options),
            *("--header", f"Authorization: Bearer {tenant.rest_key}", "--checks", ",".join(CHECKS)),
            *("--generation-database", "none", "--generation-with-security-parameters", "false"),
            *("--suppress-health-check", "all", "--no-shrink", "--max-redirects", "0", "--no-color"),
        ],
        env={
            "HOME": str(folder),
            "PYTHONPATH": ROOT,
            "SCHEMATHESIS_HOOKS": "tests.end_to_end.rest.hooks",
            "FUZZ_PLAN": json.dumps(plan),
        },
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr + server.log
    seen = defaultdict(set)
    for operation, status in map(str.split, statuses.read_text().splitlines()):
        seen[operation].add(int(status))
    paths = server.http.get("/api/v1/schema/").json()["paths"]
    operations = {operation["operationId"] for path in paths.values() for operation in path.values()}
    never_worked = {name: seen[name] for name in operations if min(seen[name], default=400) >= 300}
    assert not never_worked, "Populate the tenant for these, or give them an example."
    assert tenant.rest.get("agents/").is_success
    assert set(re.findall(r"https?://([^:/]+)", tenant.rest.get("config/").text)) == {"127.0.0.1"}


def test_a_short_run_finds_nothing(new_tenant, populate, sink, tmp_path):
    fuzz(
        populate(new_tenant),
        sink,
        tmp_path,
        "--phases=fuzzing",
        "--mode=positive",
        "--max-examples=4",
        "--seed=1",
    )


@pytest.fixture(params=["embedded", "production"])
def tenant(request, tmp_path, provider, populate):
    with installed(request, tmp_path, provider, request.param) as install:
        server = install.serve()
        yield populate(partial(Tenant, Operator(install), [server]))
        for process in install.processes:
            assert "Traceback" not in (process.log.read_text() if hasattr(process, "log") else "")


@pytest.mark.slow
def test_a_long_run_finds_nothing(tenant, sink, tmp_path):
    # The coverage phase spends minutes on a policy's schema before it sends anything. See the next test.
    options = ("--phases=examples,fuzzing", "--max-examples=20", "--continue-on-failure")
    fuzz(tenant, sink, tmp_path, *options, "--seed=2")


@pytest.mark.slow
def test_no_edge_value_in_any_field_or_parameter_breaks_an_answer(tenant, sink, tmp_path):
    """Random cases seldom put one bad value into a request that is otherwise right."""
    operations = [
        {
            "id": each.id,
            "method": each.method,
            "path": each.path,
            "parameters": [(parameter.within, parameter.name) for parameter in each.parameters],
            "fields": [field.within + field.name for form in each.body[:1] for field in form.fields],
        }
        for resource in resources().values()
        for each in resource.operations
    ]
    arguments = (tenant.servers[0].origin, str(tenant.rest.base_url), tenant.rest_key, sink)
    run = subprocess.run(
        [_installed("python"), "-m", "tests.end_to_end.rest.edges", *arguments],
        input=json.dumps(operations),
        env={"PYTHONPATH": ROOT},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr + tenant.servers[0].log
