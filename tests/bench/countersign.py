"""Countersign with default settings, set up as a user would: through its command line."""

import json
import os
import platform
import random
import sqlite3
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

from tests.bench.errors import BenchError
from tests.bench.gateway import Endpoint, Gateway
from tests.bench.processes import http, output_of, running
from tests.bench.upstream import MODEL
from tests.support.processes import free_port

COMMAND = Path(sys.executable).with_name("countersign")
TENANT = AGENT = "bench"
SIGNING_SECONDS = 120
VERIFIED_BUNDLES = 3


class Countersign(Gateway):
    name = "countersign"
    title = "Countersign"

    def install(self):
        version = output_of([COMMAND, "--version"])
        python = platform.python_version()
        return f"Countersign {version} on Python {python} and SQLite {sqlite3.sqlite_version}"

    @contextmanager
    def serving(self, upstream_url, folder):
        self.folder, self.receipts = folder, 0
        self.environment = {
            "PATH": os.environ["PATH"],
            "COUNTERSIGN_DATA_DIR": str(folder / "data"),
            "COUNTERSIGN_PRIVATE_NETWORKS": "127.0.0.0/8",
            "UPSTREAM_KEY": "upstream-key",
        }
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        self.base_url = f"{url}/t/{TENANT}"
        with self.configured(upstream_url):
            key = self.command("key", "create", "--tenant", TENANT, "--agent", AGENT)
            self.headers = {"authorization": f"Bearer {key}"}
            serve = [COMMAND, "serve", "--port", str(port)]
            with running(serve, folder / "serve.log", f"{url}/readyz", env=self.environment) as server:
                print(f"{self.title} is process {server.pid}", file=sys.stderr)
                yield Endpoint(f"{self.base_url}/v1/chat/completions", self.headers)

    @contextmanager
    def configured(self, upstream_url):
        """Applies the tenant's config, and keeps up whatever `serve` depends on."""
        backend = {"name": "local", "kind": "openai", "url": f"{upstream_url}/v1"}
        config = {
            "tenant": TENANT,
            "backends": [backend | {"api_key_env": "UPSTREAM_KEY"}],
            "models": [{"name": MODEL, "targets": [{"backend": "local"}]}],
            "agents": [{"name": AGENT}],
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        self.command("apply", self.folder / "config.yaml")
        yield

    def command(self, *arguments):
        return output_of([COMMAND, *arguments], env=self.environment)

    def connect(self):
        return sqlite3.connect(f"{(self.folder / 'data/countersign.sqlite3').as_uri()}?mode=ro", uri=True)

    def finish(self, run):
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
        issued, self.receipts = receipts - self.receipts, receipts
        if issued < run.completed:
            raise BenchError(f"{issued} receipts for {run.completed} completed calls")

    def audit(self, run):
        newest = f"SELECT id FROM gateway_session ORDER BY id DESC LIMIT {run.completed}"
        with closing(self.connect()) as database:
            sessions = database.execute(newest).fetchall()
        keys = self.download("/.well-known/receipt-keys.json", "keys.json")
        for (session,) in random.sample(sessions, min(VERIFIED_BUNDLES, len(sessions))):
            bundle = self.download(f"/v1/sessions/{session}/bundle", "bundle.json")
            self.command("verify", bundle, "--keys", keys)

    def download(self, path, name):
        reply = http.get(self.base_url + path, headers=self.headers)
        if not reply.is_success:
            raise BenchError(f"GET {path}: HTTP {reply.status_code} {reply.text[:200]}")
        (self.folder / name).write_bytes(reply.content)
        return self.folder / name
