"""Runs wrk once."""

import re
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.bench.bodies import NONCE
from tests.bench.errors import BenchError
from tests.bench.upstream import LAST_WORD, STREAM_FLAG

SCRIPT = Path(__file__).with_suffix(".lua")
DRAIN_SECONDS = 60
MAX_CALLS = 1_000_000
# Countersign stores all that it is sent, so this bounds the disk that a run takes.
MAX_BYTES = 4_000_000_000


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


def apply_load(endpoint, body, connections, seconds, folder):
    plan = folder / "plan.lua"
    plan.write_text(_plan(endpoint, body, connections, seconds))
    limit = round(seconds) + DRAIN_SECONDS
    options = ["-t1", f"-c{connections}", f"-d{limit}", f"--timeout={limit}", f"--script={SCRIPT}"]
    command = ["wrk", *options, endpoint.url, "--", plan]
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


def _plan(endpoint, body, connections, seconds):
    url = urlsplit(endpoint.url)
    headers = {"host": url.netloc, "content-type": "application/json", "content-length": len(body)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | endpoint.headers).items())
    request = f"POST {url.path} HTTP/1.1\r\n{lines}\r\n".encode() + body
    fields = {
        "parts": "{" + ",".join(map(_lua_string, request.split(NONCE.encode()))) + "}",
        # As long as NONCE, so that the declared length holds.
        "nonce_format": f'"{secrets.token_hex(4)}%0{len(NONCE) - 8}x"',
        "last_word": f'"{LAST_WORD}"',
        "terminator": '"data: [DONE]"' if STREAM_FLAG.search(body) else '"}"',
        "connections": connections,
        "seconds": seconds,
        "max_calls": min(MAX_CALLS, MAX_BYTES // len(body)),
    }
    return "return {" + ",".join(f"{name}={value}" for name, value in fields.items()) + "}"


def _lua_string(data):
    return '"' + "".join(f"\\{byte}" for byte in data) + '"'
