"""Portkey and LiteLLM, each in its fastest set-up, with nothing from the user's environment or home."""

import json
import platform
import secrets
import shutil
import sys
from contextlib import contextmanager

from tests.bench.errors import BenchError
from tests.bench.gateway import Endpoint, Gateway
from tests.bench.processes import BENCH_DIR, output_of, running
from tests.bench.upstream import MODEL
from tests.support.processes import free_port

PORTKEY_VERSION = "1.15.2"
NODE_VERSION = "26.10.0"
# On 1.14.2 and 1.19.20, Portkey answers every streamed call with a 500.
HONO_SERVER_VERSION = "1.13.5"
LITELLM_VERSION = "1.108.22"
INSTALL_SECONDS = 1200


def _install_once(folder, *commands):
    marker = folder / "installed"
    if not marker.exists():
        print(f"Installing {folder.name} into {BENCH_DIR.name}/", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        for command in commands:
            output_of(command, timeout=INSTALL_SECONDS)
        marker.touch()


def _peer(command, log, ready_url, **environment):
    home = log.with_name("home")
    home.mkdir()
    return running(command, log, ready_url, cwd=home, env={"HOME": str(home), **environment})


class Portkey(Gateway):
    name = "portkey"
    title = "Portkey"

    folder = BENCH_DIR / f"portkey-{PORTKEY_VERSION}-node-{NODE_VERSION}"
    # The binary behind npm's `node` package, named directly so that no install script has to run.
    node_package = "node-linux-" + ("arm64" if platform.machine() == "aarch64" else "x64")
    node = folder / "node_modules" / node_package / "bin/node"

    def install(self):
        if not shutil.which("npm"):
            raise BenchError("Portkey installs with npm, which is not on PATH.")
        npm = ["npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
        packages = [f"@portkey-ai/gateway@{PORTKEY_VERSION}", f"{self.node_package}@{NODE_VERSION}"]
        packages.append(f"@hono/node-server@{HONO_SERVER_VERSION}")
        _install_once(self.folder, [*npm, "--legacy-peer-deps", "--prefix", self.folder, *packages])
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
        with _peer(command, folder / "portkey.log", url, NODE_ENV="production"):
            yield Endpoint(f"{url}/v1/chat/completions", headers)


class LiteLLM(Gateway):
    name = "litellm"
    title = "LiteLLM"

    folder = BENCH_DIR / f"litellm-{LITELLM_VERSION}"
    environment = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "DISABLE_ADMIN_UI": "True",
        "NO_DOCS": "True",
    }
    no_logging = {"version": 1, "disable_existing_loggers": False, "root": {"level": "ERROR"}}

    def install(self):
        # uvicorn takes httptools, when it is there, over its slower parser.
        packages = [f"litellm[proxy]=={LITELLM_VERSION}", "httptools"]
        _install_once(
            self.folder,
            [sys.executable, "-m", "venv", self.folder],
            [self.folder / "bin/pip", "install", "--compile", *packages],
        )
        return f"LiteLLM {LITELLM_VERSION} on {output_of([self.folder / 'bin/python', '--version'])}"

    @contextmanager
    def serving(self, upstream_url, folder):
        port, key = free_port(), f"sk-{secrets.token_hex(16)}"
        url = f"http://127.0.0.1:{port}"
        target = {"model": f"openai/{MODEL}", "api_base": f"{upstream_url}/v1", "api_key": "upstream-key"}
        config = {
            "model_list": [{"model_name": MODEL, "litellm_params": target}],
            "litellm_settings": {"telemetry": False, "turn_off_message_logging": True},
            "router_settings": {"num_retries": 0},
            "general_settings": {"master_key": key, "disable_spend_logs": True},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "logging.json").write_text(json.dumps(self.no_logging))
        command = [self.folder / "bin/litellm", "--host", "127.0.0.1", "--port", str(port)]
        command += ["--config", folder / "config.yaml", "--log_config", folder / "logging.json"]
        with _peer(command, folder / "litellm.log", f"{url}/health/liveliness", **self.environment):
            yield Endpoint(f"{url}/v1/chat/completions", {"authorization": f"Bearer {key}"})
