import io
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command

from controlplane.setup.presets import PRESETS


@pytest.fixture(autouse=True)
def _no_real_provider_keys(monkeypatch):
    for preset in PRESETS.values():
        monkeypatch.delenv(preset.key_variable, raising=False)


@pytest.fixture
def run(db, monkeypatch):
    """Runs a command in this process, with no terminal."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        out, err, error = io.StringIO(), io.StringIO(), ""
        try:
            call_command(*arguments, stdout=out, stderr=err)
        except CommandError as raised:
            error = str(raised)
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), error=error)

    return run


class Installation:
    """Runs the real `countersign` on a data folder of its own."""

    program = str(Path(sys.executable).with_name("countersign"))

    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "COUNTERSIGN_DATA_DIR": str(folder)}

    def run(self, *arguments, stdin="", **env):
        return subprocess.run(
            [self.program, *arguments],
            input=stdin,
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=60,
        )


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path / "data")


class ModelServer(ThreadingHTTPServer):
    """Lists models and answers chats, as a local server does."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.status = 200
        self.listing = {"data": [{"id": "nomic-embed-text"}, {"id": "llama3.2:latest"}]}
        self.requests = []


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self._reply(self.server.status, self.server.listing)

    def do_POST(self):
        model = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
        message = {"role": "assistant", "content": f"Hello from {model}"}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        usage = {"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 8}
        self._reply(
            200, {"id": "c", "object": "chat.completion", "model": model, "choices": choices, "usage": usage}
        )

    def _reply(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def model_server():
    with ModelServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def closed_port():
    """Bound and not listening, so that it refuses connections and nothing else can take it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
