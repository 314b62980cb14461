"""The snippets for Node, Claude Code and Codex, in the real programs.

They run with an empty environment and home folder. This process, and so all that it starts, moves for good to
a network that has only loopback: hence a target of its own.
"""

import json
import platform
import subprocess

import pytest

from controlplane.snippets import CLIENTS, FIRST_SESSION, KEY_VARIABLE, Target
from tests.bench.isolation import confine_to_loopback
from tests.support.installs import INSTALLS, from_npm
from tests.support.processes import eventually, stop
from tests.support.provider import streaming
from tests.support.server import standard_config

pytestmark = pytest.mark.clients

VERSIONS = {"@anthropic-ai/claude-code": "2.1.361", "@openai/codex": "0.182.0", "openai": "7.83.0"}
FOLDER = INSTALLS / "-".join(["clients", *VERSIONS.values()])
MODULES = FOLDER / "node_modules"
TOOL = "mcp__countersign__shop__echo"
PROCESSOR = "arm64" if platform.machine() == "aarch64" else "x64"


@pytest.fixture(scope="session", autouse=True)
def node():
    node = from_npm(FOLDER, *(f"{name}@{version}" for name, version in VERSIONS.items()))
    confine_to_loopback()
    return node


@pytest.fixture
def tenant(new_tenant, provider, scripted):
    config = standard_config(provider.url)
    return new_tenant([*config["backends"], scripted("modern").config("shop")], models=config["models"])


@pytest.fixture
def bare(tenant, node, tmp_path):
    path = f"{node.parent}:{MODULES}/@anthropic-ai/claude-code-linux-{PROCESSOR}:/usr/bin:/bin"
    environment = {"PATH": path, "HOME": str(tmp_path), KEY_VARIABLE: tenant.key()}
    return {"env": environment, "cwd": tmp_path, "stdin": subprocess.DEVNULL, "text": True}


def snippet(client, tenant):
    return CLIENTS[client].write(Target(tenant.url, "m"))


def session_names(tenant):
    return [session["name"] for session in tenant.rest.get("sessions/").json()["results"]]


def test_typescript(tenant, bare, tmp_path):
    (tmp_path / "node_modules").symlink_to(MODULES)
    (tmp_path / "hello.mts").write_text(snippet("typescript", tenant))
    assert subprocess.check_output(["node", "hello.mts"], timeout=60, **bare) == "Hello there.\n"
    assert session_names(tenant) == [FIRST_SESSION]


def use_the_tool_once(reply):
    """A stand-in for Claude Code's own provider."""
    if b"tool_result" in reply.received.body or TOOL.encode() not in reply.received.body:
        block, stop_reason = {"type": "text", "text": "Done."}, "end_turn"
    else:
        block, stop_reason = {"type": "tool_use", "id": "toolu_1", "name": TOOL, "input": {}}, "tool_use"
    usage = {"input_tokens": 1, "output_tokens": 1}
    events = [
        ("message_start", {"message": {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": stop_reason}, "usage": usage}),
        ("message_stop", {}),
    ]
    frames = (f"event: {kind}\ndata: {json.dumps({'type': kind} | body)}\n\n" for kind, body in events)
    streaming(*map(str.encode, frames))(reply)


def test_claude_code(tenant, bare, provider):
    printed = subprocess.check_output(["sh", "-ec", snippet("claude-code", tenant)], timeout=120, **bare)
    assert "Connected" in printed
    provider.default = use_the_tool_once
    bare["env"] |= {"ANTHROPIC_BASE_URL": provider.url.removesuffix("/v1"), "ANTHROPIC_API_KEY": "none"}
    subprocess.run(["claude", "-p", "Use the tool.", "--allowedTools", TOOL], timeout=120, check=True, **bare)
    (session,) = tenant.rest.get("sessions/").json()["results"]
    assert (session["name"], session["allowed_tool_calls"]) == (FIRST_SESSION, 1)


def test_codex(tenant, bare, tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(snippet("codex", tenant))
    # It connects to its tools as it starts. Its model is a loopback address that serves none.
    model = [
        "-c",
        "model_provider=none",
        "-c",
        f'model_providers.none={{name="none",base_url="{tenant.url}/none"}}',
    ]
    command = [
        "node",
        MODULES / "@openai/codex/bin/codex.js",
        "exec",
        "--skip-git-repo-check",
        *model,
        "Hello",
    ]
    codex = subprocess.Popen(command, start_new_session=True, **bare)
    try:
        eventually(lambda: session_names(tenant), 60)
    finally:
        stop(codex)
    assert session_names(tenant) == [FIRST_SESSION]
