"""IBM's ContextForge, with everything that it can do without switched off."""

import secrets
from contextlib import contextmanager
from dataclasses import replace

from tests.bench.errors import BenchError
from tests.bench.gateway import Endpoint
from tests.bench.peers import PEER_PYTHON, Peer, run_peer
from tests.bench.processes import http, output_of
from tests.bench.tool_server import BACKENDS
from tests.bench.tool_work import ToolCall
from tests.support.installs import INSTALLS, from_pypi
from tests.support.processes import free_port

VERSION = "1.1.0"
REGISTRATION_SECONDS = 600
ADMIN = "admin@example.com"
SWITCHED_OFF = """rate_limiting compression correlation_id token_usage_logging db_metrics_recording
metrics_aggregation metrics_cleanup metrics_rollup structured_logging performance_tracking security_headers
csrf client_disconnect_middleware header_size_validation password_change_enforcement llmchat
mcpgateway_a2a mcpgateway_catalog mcpgateway_tool_cancellation"""
SETTINGS = {
    **{f"{feature.upper()}_ENABLED": "false" for feature in SWITCHED_OFF.split()},
    "ENABLE_METRICS": "false",
    "DISABLE_ACCESS_LOG": "true",
    "LOG_LEVEL": "ERROR",
    "CACHE_TYPE": "memory",
    "DB_POOL_PRE_PING": "false",
    # Its default pool has fewer connections than the load, and then calls time out.
    "DB_MAX_OVERFLOW": "20",
    "SSRF_ALLOW_LOCALHOST": "true",
    "PLATFORM_ADMIN_EMAIL": ADMIN,
    # With sessions it keeps its own to the upstream open, and without them it opens one for each call.
    "USE_STATEFUL_SESSIONS": "true",
}
SECRETS = """JWT_SECRET_KEY AUTH_ENCRYPTION_SECRET BASIC_AUTH_PASSWORD PLATFORM_ADMIN_PASSWORD
DEFAULT_USER_PASSWORD"""


class ContextForge(Peer):
    name = "contextforge"
    title = "ContextForge"

    folder = INSTALLS / f"contextforge-{VERSION}"

    def serves(self, row):
        # No list, since a page of its lists holds at most 1,000 tools.
        return super().serves(row) and isinstance(row.work, ToolCall) and not row.work.is_modern

    def install(self):
        packages = [f"mcp-contextforge-gateway=={VERSION}", "httptools", "uvloop"]
        self.python = from_pypi(self.folder, *packages, python=PEER_PYTHON)
        return f"ContextForge {VERSION} on {output_of([self.python, '--version'])}"

    @contextmanager
    def serving(self, upstream_url, folder):
        port = free_port()
        url, self.upstream_url, self.servers = f"http://127.0.0.1:{port}", upstream_url, {}
        environment = SETTINGS | {name: f"aA1!{secrets.token_urlsafe(32)}" for name in SECRETS.split()}
        command = [self.python, "-m", "uvicorn", "mcpgateway.main:app", "--host", "127.0.0.1"]
        command += ["--port", str(port), "--no-access-log", "--log-level", "error"]
        with run_peer(command, folder / "contextforge.log", f"{url}/health", **environment):
            login = {"email": ADMIN, "password": environment["PLATFORM_ADMIN_PASSWORD"]}
            token = _ask(Endpoint(url), "POST", "/auth/email/login", json=login)["access_token"]
            yield Endpoint(url, {"authorization": f"Bearer {token}"}, with_sessions=True)

    def endpoint_for(self, row, endpoint):
        backend = row.work.backend
        if backend not in self.servers:
            self.servers[backend] = self._register(endpoint, backend)
        return replace(
            endpoint, url=f"{endpoint.url}/servers/{self.servers[backend]}/mcp", prefix=f"{backend}-"
        )

    def _register(self, api, backend):
        """Adds the backend, and a virtual server with its tools alone."""
        entry = {"name": backend, "url": f"{self.upstream_url}/mcp/{backend}", "transport": "STREAMABLEHTTP"}
        gateway = _ask(api, "POST", "/gateways", json=entry)
        tools = _ask(api, "GET", "/tools", params={"gateway_id": gateway["id"], "limit": 0})
        if len(tools) != len(BACKENDS[backend]):
            raise BenchError(f"it registered {len(tools)} of {len(BACKENDS[backend])} tools")
        server = {"name": backend, "associated_tools": [tool["id"] for tool in tools]}
        return _ask(api, "POST", "/servers", json={"server": server})["id"]


def _ask(api, method, path, **options):
    reply = http.request(method, api.url + path, headers=api.headers, timeout=REGISTRATION_SECONDS, **options)
    if not reply.is_success:
        raise BenchError(f"{method} {path}: HTTP {reply.status_code} {reply.text[:200]}")
    return reply.json()
