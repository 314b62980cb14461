"""Measures one row on one running gateway, and refuses a figure that the checks do not bear out."""

import json
import secrets

from tests.bench import cores
from tests.bench.bodies import NONCE
from tests.bench.errors import BenchError
from tests.bench.load import apply_load
from tests.bench.processes import http
from tests.bench.upstream import REPLY_TEXT, STREAM_TEXT


def measure(gateway, endpoint, row, upstream_url, folder, *, seconds, warmup):
    body, endpoint = row.body(), gateway.endpoint_for(row, endpoint)
    _check_relay(endpoint, body, upstream_url)
    gateway.finish(apply_load(endpoint, body, row.connections, warmup, folder))

    calls_before = _upstream_calls(upstream_url)
    cpu_before, busy_before = cores.gateway_cpu_seconds(), cores.gateway_core_busy_seconds()
    run = apply_load(endpoint, body, row.connections, seconds, folder)
    gateway.finish(run)
    run.cpu_seconds = cores.gateway_cpu_seconds() - cpu_before
    run.disturbance = (cores.gateway_core_busy_seconds() - busy_before - run.cpu_seconds) / run.seconds

    calls = _upstream_calls(upstream_url) - calls_before
    if calls < run.completed:
        raise BenchError(f"the upstream saw {calls} of {run.completed} completed calls")
    gateway.audit(run)
    return run


def _upstream_calls(upstream_url):
    return http.get(f"{upstream_url}/calls").json()


def _check_relay(endpoint, body, upstream_url):
    """One call, to see that the upstream gets the whole request and the client the whole answer."""
    body = body.replace(NONCE.encode(), secrets.token_hex(8).encode())
    request = json.loads(body)
    reply = http.post(endpoint.url, json=request, headers=endpoint.headers)
    if not reply.is_success:
        raise BenchError(f"HTTP {reply.status_code} {reply.text[:200]}")
    if _answer(reply.text) != (STREAM_TEXT if request.get("stream") else REPLY_TEXT):
        raise BenchError(f"the reply is not the upstream's: {reply.text[:200]}")
    if _prompt(http.get(f"{upstream_url}/last").json()) != _prompt(request):
        raise BenchError("the upstream did not get the messages and tools that were sent")


def _answer(text):
    try:
        if not text.startswith("data:"):
            return json.loads(text)["choices"][0]["message"]["content"]
        chunks = [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data: {")]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        return "".join(choice["delta"].get("content") or "" for choice in choices)
    except (ValueError, LookupError):
        return None


def _prompt(request):
    # A gateway may drop a null field, which changes nothing.
    messages = [{key: value for key, value in sent.items() if value} for sent in request["messages"]]
    return messages, request.get("tools")
