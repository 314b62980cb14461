"""Starts, waits for and stops the benchmark's processes."""

import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.bench.errors import BenchError
from tests.support.processes import stop

ROOT = Path(__file__).resolve().parents[2]
START_SECONDS = 180

# No proxy from the environment, and no idle connection for a server to close at a bad moment.
http = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0))


def output_of(command, timeout=120, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    if done.returncode:
        words = " ".join([Path(command[0]).name, *map(str, command[1:3])])
        raise BenchError(f"`{words}` exited with {done.returncode}: {(done.stdout + done.stderr)[-1000:]}")
    return done.stdout.strip()


@contextmanager
def running(command, log, ready_url=None, **options):
    """Runs a server in a process group of its own, which ends with the block."""
    with log.open("wb") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, start_new_session=True, **streams, **options)
    try:
        if ready_url:
            _wait_until_ready(process, ready_url, log)
        yield process
    finally:
        stop(process)


def _wait_until_ready(process, url, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if http.get(url).is_success:
                return
        time.sleep(0.1)
    raise BenchError(f"{log.stem} did not start: {log.read_text(errors='replace')[-1000:]}")
