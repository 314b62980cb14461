"""Runs wrk once."""

import re
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.bench.bodies import NONCE
from tests.bench.errors import BenchError

SCRIPT = Path(__file__).with_suffix(".lua")
DRAIN_SECONDS = 60
MAX_CALLS = 1_000_000
# Countersign stores all that passes through it, so this bounds the disk that a run takes.
MAX_BYTES = 4_000_000_000


@dataclass(frozen=True)
class Load:
    url: str
    # Requests take these sets of headers in turn: one for each MCP session.
    headers: list
    body: bytes
    # Two texts that every reply holds, in this order.
    expected: tuple
    stored_bytes: int


@dataclass
class Run:
    completed: int
    started: float
    ended: float
    p50_seconds: float
    cpu_seconds: float = 0
    # The share of the run for which other programs had the gateway's core.
    disturbance: float = 0

    @property
    def seconds(self):
        return self.ended - self.started


def apply_load(load, connections, seconds, folder):
    plan = folder / "plan.lua"
    plan.write_text(_plan(load, connections, seconds))
    limit = round(seconds) + DRAIN_SECONDS
    options = ["-t1", f"-c{connections}", f"-d{limit}", f"--timeout={limit}", f"--script={SCRIPT}"]
    command = ["wrk", *options, load.url, "--", plan]
    wrk = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=limit + 10)
    result = dict(re.findall(r"^result (\w+) (.*)$", wrk.stdout, re.MULTILINE))
    if not result:
        raise BenchError(f"wrk failed: {wrk.stderr.strip()}")
    if int(result["bad"]):
        raise BenchError(f"{result['bad']} bad replies, the first: {result['first_bad']}")
    if int(result["socket_errors"]):
        raise BenchError(f"{result['socket_errors']} socket errors")
    if result["drained"] != "true":
        raise BenchError(f"calls were still open {DRAIN_SECONDS} s after the load")
    return Run(int(result["completed"]), *(float(result[name]) for name in ("started", "ended", "p50")))


def _plan(load, connections, seconds):
    last_word, terminator = load.expected
    fields = {
        "requests": _lua_list(_parts(load, headers) for headers in load.headers),
        # As long as NONCE, so that the declared length holds.
        "nonce_format": f'"{secrets.token_hex(4)}%0{len(NONCE) - 8}x"',
        "last_word": f'"{last_word}"',
        "terminator": f'"{terminator}"',
        "connections": connections,
        "seconds": seconds,
        "max_calls": min(MAX_CALLS, MAX_BYTES // load.stored_bytes),
    }
    return "return {" + ",".join(f"{name}={value}" for name, value in fields.items()) + "}"


def _parts(load, headers):
    url = urlsplit(load.url)
    common = {"host": url.netloc, "content-type": "application/json", "content-length": len(load.body)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in (common | headers).items())
    request = f"POST {url.path} HTTP/1.1\r\n{lines}\r\n".encode() + load.body
    return _lua_list(map(_lua_string, request.split(NONCE.encode())))


def _lua_list(items):
    return "{" + ",".join(items) + "}"


def _lua_string(data):
    return '"' + "".join(f"\\{byte}" for byte in data) + '"'
