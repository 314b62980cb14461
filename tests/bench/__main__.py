"""Measures Countersign beside other gateways. docs/performance.md describes the method."""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from tests.bench import cores
from tests.bench.contextforge import ContextForge
from tests.bench.countersign import Countersign
from tests.bench.errors import BenchError
from tests.bench.gateway import NoGateway
from tests.bench.isolation import confine_to_loopback
from tests.bench.measure import measure
from tests.bench.peers import LiteLLM, Peer, Portkey
from tests.bench.postgres import CountersignOnPostgres
from tests.bench.processes import ROOT, running
from tests.bench.report import Report, number
from tests.bench.rows import ROWS
from tests.support.installs import INSTALLS
from tests.support.processes import free_port
from tests.support.services import NotInstalled

KINDS = [NoGateway, Countersign, CountersignOnPostgres, Portkey, LiteLLM, ContextForge]
GATEWAYS = {kind.name: kind for kind in KINDS}
DEFAULT_GATEWAYS = [name for name in GATEWAYS if name != CountersignOnPostgres.name]
FAILURES = (BenchError, httpx.HTTPError, subprocess.SubprocessError)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=GATEWAYS, default=DEFAULT_GATEWAYS, help="default: all but postgres")
    add("--postgres", action="store_true", help="add Countersign on PostgreSQL, Redis and its worker")
    add("--rows", nargs="+", choices=[*ROWS, "chat", "mcp"], default=list(ROWS), help="default: all")
    add("--seconds", type=within(float, 0.1, 600), default=10, help="length of a run (default: 10)")
    add("--warmup", type=within(float, 0.1, 600), default=5, help="load before each run (default: 5)")
    add("--rounds", type=within(int, 1, 50), default=3, help="runs of each row (default: 3)")
    options = parser.parse_args()
    if options.postgres:
        options.only = [*options.only, CountersignOnPostgres.name]
    return options


def within(kind, low, high):
    def amount(text):
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return kind(text)

    return amount


@contextmanager
def scratch_folder():
    # Not the system's temporary folder: that may be in memory, where a durable commit costs nothing.
    INSTALLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=INSTALLS) as folder:
        yield Path(folder)


@contextmanager
def upstream():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "tests.bench.upstream", str(port)]
    with scratch_folder() as folder, running(command, folder / "upstream.log", f"{url}/calls", cwd=ROOT):
        yield url


def take_turn(gateway, upstream_url, report, options):
    """Starts a gateway afresh, measures every row and stops it, so that no idle one shares the core."""
    rows = [row for row in report.rows if gateway.serves(row)]
    timing = {"seconds": options.seconds, "warmup": options.warmup}
    with scratch_folder() as folder, ExitStack() as stack:
        try:
            with cores.pinned(cores.GATEWAY_CORE):
                endpoint = stack.enter_context(gateway.serving(upstream_url, folder))
        except FAILURES as error:
            print(f"  {gateway.name}: {error}", file=sys.stderr)
            for row in rows:
                report.fail(gateway, row, error)
            return
        for row in rows:
            try:
                run = measure(gateway, endpoint, row, upstream_url, folder, **timing)
            except FAILURES as error:
                report.fail(gateway, row, error)
                outcome = f"failed: {error}{log_tails(folder)}"
            else:
                report.add(gateway, row, run)
                cpu = number(run.cpu_seconds / run.completed * 1e6)
                outcome = f"{number(row.figure(run))} ({run.completed} calls, {cpu} µs of CPU each)"
            print(f"  {gateway.name}: {row.title}: {outcome}", file=sys.stderr)


def log_tails(folder):
    return "".join(f"\n{log.name}: {log.read_text(errors='replace')[-2000:]}" for log in folder.glob("*.log"))


def main():
    options = parse_options()
    if not shutil.which("wrk"):
        raise BenchError("The benchmark needs wrk on PATH. On Debian or Ubuntu: apt-get install wrk")
    if len(cores.AVAILABLE) < 2:
        raise BenchError("The benchmark needs two cores: one for the gateway and one for the load.")
    rows = [row for row in ROWS.values() if {row.name, "mcp" if row.is_mcp else "chat"} & set(options.rows)]
    chosen = [kind() for name, kind in GATEWAYS.items() if name in options.only]
    gateways = [gateway for gateway in chosen if any(gateway.serves(row) for row in rows)]
    if not gateways:
        raise BenchError("None of these rows applies to these gateways.")
    versions = [gateway.install() for gateway in gateways]
    if any(isinstance(gateway, Peer) for gateway in gateways):
        confine_to_loopback()

    report = Report(gateways, rows)
    with cores.pinned(cores.LOAD_CORE), upstream() as upstream_url:
        for index in range(options.rounds):
            print(f"Round {index + 1} of {options.rounds}", file=sys.stderr)
            first = index % len(gateways)
            for gateway in gateways[first:] + gateways[:first]:
                take_turn(gateway, upstream_url, report, options)
    print(report.markdown(versions, options))
    return "\n".join(report.problems()) or 0


if __name__ == "__main__":
    # These unwind as Ctrl-C does, which stops the servers and removes their data.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        sys.exit(main())
    except FAILURES as error:
        sys.exit(f"error: {error}")
    except NotInstalled as missing:
        sys.exit(f"error: The benchmark needs {missing}, which is not installed.")
    except KeyboardInterrupt:
        sys.exit(130)
