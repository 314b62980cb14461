"""Portkey and LiteLLM, each in its fastest set-up, with nothing from the user's environment or home."""

import json
import os
import secrets
from contextlib import contextmanager
from dataclasses import replace

from tests.bench.gateway import Endpoint, Gateway
from tests.bench.processes import output_of, running
from tests.bench.tool_server import BACKENDS
from tests.bench.upstream import MODEL
from tests.support.installs import INSTALLS, from_npm, from_pypi
from tests.support.mcp_client import LEGACY, MODERN
from tests.support.processes import free_port

PORTKEY_VERSION = "1.15.2"
# On 1.14.2 and 1.19.20, Portkey answers every streamed call with a 500.
HONO_SERVER_VERSION = "1.13.5"
LITELLM_VERSION = "1.116.0"
# ContextForge runs on nothing newer.
PEER_PYTHON = os.environ.get("PEER_PYTHON", "python3.13")


class Peer(Gateway):
    """Another project's gateway."""


def run_peer(command, log, ready_url, **environment):
    home = log.with_name("home")
    home.mkdir()
    return running(command, log, ready_url, cwd=home, env={"HOME": str(home), **environment})


class Portkey(Peer):
    name = "portkey"
    title = "Portkey"

    folder = INSTALLS / f"portkey-{PORTKEY_VERSION}"

    def serves(self, row):
        return super().serves(row) and not row.is_mcp

    def install(self):
        packages = [f"@portkey-ai/gateway@{PORTKEY_VERSION}", f"@hono/node-server@{HONO_SERVER_VERSION}"]
        self.node = from_npm(self.folder, *packages)
        return f"Portkey gateway {PORTKEY_VERSION} on Node {output_of([self.node, '--version'])[1:]}"

    @contextmanager
    def serving(self, upstream_url, folder):
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        server = self.folder / "node_modules/@portkey-ai/gateway/build/start-server.js"
        command = [self.node, server, f"--port={port}", "--headless"]
        headers = {
            "authorization": "Bearer upstream-key",
            "x-portkey-provider": "openai",
            "x-portkey-custom-host": f"{upstream_url}/v1",
        }
        with run_peer(command, folder / "portkey.log", url, NODE_ENV="production"):
            yield Endpoint(f"{url}/v1/chat/completions", headers)


class LiteLLM(Peer):
    name = "litellm"
    title = "LiteLLM"

    folder = INSTALLS / f"litellm-{LITELLM_VERSION}"
    environment = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "DISABLE_ADMIN_UI": "True",
        "NO_DOCS": "True",
    }
    mcp_settings = {
        "mcp_advertised_versions": [LEGACY, MODERN],
        "mcp_disabled_capabilities": ["prompts", "resources"],
    }
    no_logging = {"version": 1, "disable_existing_loggers": False, "root": {"level": "ERROR"}}

    def install(self):
        # uvicorn takes httptools, when it is there, over its slower parser.
        python = from_pypi(self.folder, f"litellm[proxy]=={LITELLM_VERSION}", "httptools", python=PEER_PYTHON)
        return f"LiteLLM {LITELLM_VERSION} on {output_of([python, '--version'])}"

    @contextmanager
    def serving(self, upstream_url, folder):
        port, key = free_port(), f"sk-{secrets.token_hex(16)}"
        url = f"http://127.0.0.1:{port}"
        target = {"model": f"openai/{MODEL}", "api_base": f"{upstream_url}/v1", "api_key": "upstream-key"}
        config = {
            "model_list": [{"model_name": MODEL, "litellm_params": target}],
            "mcp_servers": {
                name: {"url": f"{upstream_url}/mcp/{name}", "transport": "http"} for name in BACKENDS
            },
            "litellm_settings": {"telemetry": False, "turn_off_message_logging": True},
            "router_settings": {"num_retries": 0},
            "general_settings": {"master_key": key, "disable_spend_logs": True, **self.mcp_settings},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "logging.json").write_text(json.dumps(self.no_logging))
        command = [self.folder / "bin/litellm", "--host", "127.0.0.1", "--port", str(port)]
        command += ["--config", folder / "config.yaml", "--log_config", folder / "logging.json"]
        with run_peer(command, folder / "litellm.log", f"{url}/health/liveliness", **self.environment):
            yield Endpoint(url, {"authorization": f"Bearer {key}"}, with_sessions=True)

    def endpoint_for(self, row, endpoint):
        if not row.is_mcp:
            return replace(endpoint, url=f"{endpoint.url}/v1/chat/completions")
        backend = row.work.backend
        headers = endpoint.headers | {"x-mcp-servers": backend}
        return replace(endpoint, url=f"{endpoint.url}/mcp/", headers=headers, prefix=f"{backend}-")
