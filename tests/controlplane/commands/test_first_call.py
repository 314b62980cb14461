"""A new user's path: `init` with a local preset, `serve`, and then what `init` printed, as pasted."""

import json
import re
import shutil
import subprocess
import sys
from base64 import b64decode

import pytest

from tests.support.missing import skip_missing
from tests.support.processes import free_port


@pytest.fixture
def paste(install, model_server):
    """Runs the printed text under a heading, and returns its output."""
    port = free_port()
    install.environment["COUNTERSIGN_PUBLIC_URL"] = f"http://127.0.0.1:{port}"
    printed = install.run(
        "init", "--provider", "ollama", "--url", model_server.url, "--email", "owner@example.com"
    ).stdout
    install.serve(port=port)

    def paste(heading, interpreter):
        snippet = re.search(rf"^# {heading}.*?(?=^# |^Next)", printed, re.MULTILINE | re.DOTALL)[0]
        done = subprocess.run(
            [interpreter, "-c", snippet], env=install.environment, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return paste


def test_the_python_snippet_gets_an_answer_with_no_private_network_allowed(paste, install, model_server):
    assert "COUNTERSIGN_PRIVATE_NETWORKS" not in install.environment
    assert paste("Python", sys.executable) == "Hello there.\n"
    assert model_server.received[0].json["model"] == "llama3.2:latest"


def test_the_curl_lines_get_an_answer_and_then_its_receipt(paste):
    if not shutil.which("curl"):
        skip_missing("curl")
    assert json.loads(paste("Or from a shell", "sh"))["choices"][0]["message"]["content"] == "Hello there."
    receipt = json.loads(b64decode(json.loads(paste("Then close", "sh"))["payload"]))
    usage = receipt["usage"]
    assert (receipt["model_calls"], usage["cost_usd_nanos"], usage["unpriced"]) == (1, 0, False)
