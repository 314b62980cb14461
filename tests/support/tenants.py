"""Tenants made in milliseconds, by one process that does what `apply` and `key create` do."""

import io
import itertools
import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from unittest.mock import patch

import django
import httpx
from django.core.management import call_command

from tests.support.mcp_client import McpClient

_numbers = itertools.count(1)


class Operator:
    """An install's command line, kept running. It ends with the install."""

    def __init__(self, install):
        self.install = install
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=install.environment | {"DJANGO_SETTINGS_MODULE": "controlplane.settings"},
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        install.processes.append(self.process)

    def run(self, *arguments, **variables):
        """A command's output. `variables` are added to its environment."""
        print(json.dumps([arguments, variables]), file=self.process.stdin, flush=True)
        output, failure = json.loads(self.process.stdout.readline())
        assert not failure, failure
        return output.strip()

    def apply(self, config, *options, **variables):
        with tempfile.NamedTemporaryFile("w") as file:
            print(json.dumps(config), file=file, flush=True)
            return self.run("apply", file.name, *options, **variables)


class Tenant:
    """See `new_tenant` in tests/end_to_end/conftest.py."""

    def __init__(self, operator, servers, backends=(), *, agents=None, variables=(), **config):
        if isinstance(backends, dict):
            backends = [_entry(name, backend) for name, backend in backends.items()]
        if agents is None:
            granted = [backend["name"] for backend in backends if backend["kind"] in ("mcp", "jsonrpc")]
            agents = [{"name": name, "backends": granted} for name in ("bot", "other-bot")]
        self.operator, self.servers, self.slug = operator, servers, f"tenant-{next(_numbers)}"
        self.config = {"tenant": self.slug, "backends": backends, "agents": agents, **config}
        operator.apply(self.config, **dict(variables))
        self.url = f"{servers[0].origin}/t/{self.slug}"
        self.rest_key = operator.run("key", "create", "--tenant", self.slug, "--role", "owner")
        self.rest = httpx.Client(
            base_url=f"{servers[0].origin}/api/v1/tenants/{self.slug}/",
            headers={"Authorization": f"Bearer {self.rest_key}"},
            timeout=60,
            trust_env=False,
            verify=False,
        )
        self._keys = {}

    def add(self, resource, **fields):
        reply = self.rest.post(f"{resource}/", json=fields)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def change(self, resource, name, **fields):
        reply = self.rest.patch(f"{resource}/{name}/", json=fields)
        assert reply.status_code == 200, reply.text

    def key(self, agent="bot", subject=""):
        """The same key each time, which may also read its sessions' content."""
        if (agent, subject) not in self._keys:
            options = ["--agent", agent, "--subject", subject, "--scope", "session:content"]
            self._keys[agent, subject] = self.operator.run("key", "create", "--tenant", self.slug, *options)
        return self._keys[agent, subject]

    def agent(self, agent="bot", subject=""):
        return self.servers[0].agent(self.key(agent, subject), self.slug)

    def mcp_urls(self, backend=None):
        """The endpoint on each server."""
        path = f"/t/{self.slug}/mcp" + (f"/{backend}" if backend else "")
        return [server.origin + path for server in self.servers]

    def client(self, backend=None, era="legacy", *, agent="bot", subject="", key=None, **options):
        """A raw client that takes the servers in turn. A legacy one has its session open."""
        client = McpClient(self.mcp_urls(backend), key or self.key(agent, subject), era, **options)
        if era == "legacy":
            client.initialize()
        return client


def _entry(name, backend):
    return {"name": name, "kind": "mcp", "url": backend} if isinstance(backend, str) else backend.config(name)


def _serve_commands():
    django.setup()
    for line in sys.stdin:
        arguments, variables = json.loads(line)
        output, errors, failure = io.StringIO(), io.StringIO(), None
        try:
            with patch.dict(os.environ, variables):
                call_command(*arguments, stdout=output, stderr=errors)
        except Exception:
            failure = errors.getvalue() + traceback.format_exc()
        print(json.dumps([output.getvalue(), failure]), flush=True)


if __name__ == "__main__":
    _serve_commands()
