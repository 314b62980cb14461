"""Measures one row on one running gateway, and refuses a figure that the checks do not bear out."""

from tests.bench import cores
from tests.bench.errors import BenchError
from tests.bench.load import apply_load
from tests.bench.processes import http


def measure(gateway, endpoint, row, upstream_url, folder, *, seconds, warmup):
    work, endpoint = row.work, gateway.endpoint_for(row, endpoint)
    load = work.load(endpoint, row.connections)
    work.check_one(load, upstream_url)
    gateway.finish(load, apply_load(load, row.connections, warmup, folder))

    load = work.load(endpoint, row.connections)
    calls_before = _upstream_calls(upstream_url)
    cpu_before, busy_before = cores.gateway_cpu_seconds(), cores.gateway_core_busy_seconds()
    run = apply_load(load, row.connections, seconds, folder)
    gateway.finish(load, run)
    run.cpu_seconds = cores.gateway_cpu_seconds() - cpu_before
    run.disturbance = (cores.gateway_core_busy_seconds() - busy_before - run.cpu_seconds) / run.seconds

    calls = _upstream_calls(upstream_url) - calls_before
    if not work.agrees(run, calls):
        raise BenchError(f"the upstream saw {calls} calls, and {run.completed} were completed")
    gateway.audit(run)
    return run


def _upstream_calls(upstream_url):
    return http.get(f"{upstream_url}/calls").json()
