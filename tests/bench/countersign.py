"""Countersign with default settings, set up as a user would: through its command line."""

import json
import os
import platform
import random
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from tests.bench.errors import BenchError
from tests.bench.gateway import Endpoint, Gateway
from tests.bench.policies import POLICIES
from tests.bench.processes import http, output_of, running
from tests.bench.tool_server import BACKENDS
from tests.bench.tool_work import ToolCall
from tests.bench.upstream import MODEL
from tests.support.processes import free_port

COMMAND = Path(sys.executable).with_name("countersign")
TENANT = AGENT = "bench"
TENANT_WITH_POLICIES = "bench-policies"
SIGNING_SECONDS = 120
VERIFIED_BUNDLES = 3


class Countersign(Gateway):
    name = "countersign"
    title = "Countersign"

    def serves(self, row):
        return True

    def install(self):
        version = output_of([COMMAND, "--version"])
        python = platform.python_version()
        return f"Countersign {version} on Python {python} and SQLite {sqlite3.sqlite_version}"

    @contextmanager
    def serving(self, upstream_url, folder):
        self.folder, self.receipts, self.claims = folder, 0, 0
        self.environment = {
            "PATH": os.environ["PATH"],
            "COUNTERSIGN_DATA_DIR": str(folder / "data"),
            "COUNTERSIGN_PRIVATE_NETWORKS": "127.0.0.0/8",
            "UPSTREAM_KEY": "upstream-key",
        }
        port = free_port()
        url = self.url = f"http://127.0.0.1:{port}"
        with self.configured(upstream_url):
            self.keys = {
                tenant: self.command("key", "create", "--tenant", tenant, "--agent", AGENT)
                for tenant in (TENANT, TENANT_WITH_POLICIES)
            }
            serve = [COMMAND, "serve", "--port", str(port)]
            with running(serve, folder / "serve.log", f"{url}/readyz", env=self.environment) as server:
                print(f"{self.title} is process {server.pid}", file=sys.stderr)
                yield None

    def endpoint_for(self, row, endpoint):
        tenant = TENANT_WITH_POLICIES if row.with_policies else TENANT
        self.base_url, self.headers = (
            f"{self.url}/t/{tenant}",
            {"authorization": f"Bearer {self.keys[tenant]}"},
        )
        self.row = row
        if row.is_mcp:
            return Endpoint(f"{self.base_url}/mcp/{row.work.backend}", self.headers, with_sessions=True)
        return Endpoint(f"{self.base_url}/v1/chat/completions", self.headers)

    @contextmanager
    def configured(self, upstream_url):
        """Applies the tenants' configs, and keeps up whatever `serve` depends on."""
        backend = {"name": "local", "kind": "openai", "url": f"{upstream_url}/v1"}
        tools = [{"name": name, "kind": "mcp", "url": f"{upstream_url}/mcp/{name}"} for name in BACKENDS]
        config = {
            "tenant": TENANT,
            "backends": [backend | {"api_key_env": "UPSTREAM_KEY"}, *tools],
            "models": [{"name": MODEL, "targets": [{"backend": "local"}]}],
            "agents": [{"name": AGENT, "backends": list(BACKENDS)}],
        }
        for each in (config, config | {"tenant": TENANT_WITH_POLICIES, "policies": POLICIES}):
            (self.folder / "config.yaml").write_text(json.dumps(each))
            self.command("apply", self.folder / "config.yaml")
        yield

    def command(self, *arguments):
        return output_of([COMMAND, *arguments], env=self.environment)

    def connect(self):
        return sqlite3.connect(f"{(self.folder / 'data/countersign.sqlite3').as_uri()}?mode=ro", uri=True)

    def finish(self, load, run):
        named = [headers for headers in load.headers if "mcp-session-id" in headers]
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(lambda each: http.delete(load.url, headers=each).raise_for_status(), named))
        deadline = time.monotonic() + SIGNING_SECONDS
        counts = "SELECT (SELECT count(*) FROM gateway_session), (SELECT count(*) FROM gateway_receipt)"
        with closing(self.connect()) as database:
            while True:
                [(sessions, receipts)] = database.execute(counts).fetchall()
                if receipts >= sessions:
                    break
                if time.monotonic() > deadline:
                    raise BenchError(f"{sessions - receipts} sessions unsigned after {SIGNING_SECONDS} s")
                time.sleep(0.05)
            run.ended = time.monotonic()
            [(claims,)] = database.execute("SELECT count(outcome) FROM gateway_claim").fetchall()
        self.claimed, self.claims = claims - self.claims, claims
        self.issued, self.receipts = receipts - self.receipts, receipts
        if self.issued < (len(named) or run.completed):
            raise BenchError(f"{self.issued} receipts for {run.completed} completed calls")

    def audit(self, run):
        newest = f"SELECT id FROM gateway_session ORDER BY id DESC LIMIT {self.issued}"
        with closing(self.connect()) as database:
            sessions = database.execute(newest).fetchall()
            if isinstance(self.row.work, ToolCall):
                self.audit_tool_calls(database, newest, run)
            if self.row.with_policies:
                self.audit_ledgers(database)
        keys = self.download("/.well-known/receipt-keys.json", "keys.json")
        for (session,) in random.sample(sessions, min(VERIFIED_BUNDLES, len(sessions))):
            bundle = self.download(f"/v1/sessions/{session}/bundle", "bundle.json")
            self.command("verify", bundle, "--keys", keys)

    def audit_tool_calls(self, database, newest, run):
        """Only a call in a legacy session has an id by which a retry is known, and so a claim."""
        [(events,)] = database.execute(
            f"SELECT sum(event_count) FROM gateway_session WHERE id IN ({newest})"
        ).fetchall()
        if events < 2 * run.completed or (self.claimed < run.completed and not self.row.work.is_modern):
            raise BenchError(f"{events} events and {self.claimed} claims for {run.completed} completed calls")

    def audit_ledgers(self, database):
        [(cost,)] = database.execute(
            "SELECT sum(cost_usd_nanos) FROM gateway_session"
            " WHERE tenant_id IN (SELECT tenant_id FROM gateway_ledger)"
        ).fetchall()
        ledgers = database.execute(
            "SELECT sum(spent), sum(held) FROM gateway_ledger WHERE meter = 'usd' GROUP BY policy_id"
        ).fetchall()
        if not cost or ledgers != [(cost, 0)] * 2:
            raise BenchError(f"the dollar ledgers are {ledgers}, and the sessions cost {cost}")

    def download(self, path, name):
        reply = http.get(self.base_url + path, headers=self.headers)
        if not reply.is_success:
            raise BenchError(f"GET {path}: HTTP {reply.status_code} {reply.text[:200]}")
        (self.folder / name).write_bytes(reply.content)
        return self.folder / name
