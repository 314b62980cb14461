import io
import socket
import sys
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command

from controlplane.setup.presets import PRESETS
from tests.support.provider import Provider, Reply
from tests.support.server import Install


@pytest.fixture(autouse=True)
def _no_real_provider_keys(monkeypatch):
    for preset in PRESETS.values():
        monkeypatch.delenv(preset.key_variable, raising=False)


@pytest.fixture
def run(db, monkeypatch):
    """Runs a command in this process, with no terminal."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        out, err, error, status = io.StringIO(), io.StringIO(), "", 0
        try:
            call_command(*arguments, stdout=out, stderr=err)
        except CommandError as raised:
            error, status = str(raised), raised.returncode
        return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), error=error, status=status)

    return run


@pytest.fixture
def install(tmp_path):
    with Install(tmp_path) as install:
        del install.environment["COUNTERSIGN_PRIVATE_NETWORKS"]
        yield install


class _ScriptedListing(Reply):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.whole(self.server.listing, self.server.status)


@pytest.fixture
def model_server():
    """A provider whose list of models a test can set, and which notes who asks for it."""
    with Provider() as server:
        server.RequestHandlerClass = _ScriptedListing
        server.status, server.requests = 200, []
        server.listing = {"data": [{"id": "nomic-embed-text"}, {"id": "llama3.2:latest"}]}
        yield server


@pytest.fixture
def closed_port():
    """Bound and not listening, so that it refuses connections and nothing else can take it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
