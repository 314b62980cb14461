"""Runs the ASGI application under uvicorn."""

import os
import resource
import signal
import socket
import sys
import tempfile
from contextlib import suppress

import uvicorn
from django.core.management import CommandError
from uvicorn.supervisors import Multiprocess

_BACKLOG = 4096


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise CommandError(
            f"Cannot listen on {host} port {port}: {error}. Choose another --host or --port."
        ) from None


def local_origin(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(listener: socket.socket, application: str, workers: int) -> None:
    _raise_open_file_limit()
    config = uvicorn.Config(
        f"controlplane.asgi:{application}",
        workers=workers,
        loop="uvloop",
        http="httptools",
        ws="websockets-sansio",
        lifespan="on",
        backlog=_BACKLOG,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,  # only pages read them, and controlplane.asgi sees to that
        # Longer than clients and load balancers keep a connection, so that they close it first.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
        timeout_worker_healthcheck=30,
    )
    # uvicorn raises the signal again after shutting down, which would otherwise skip all clean-up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    if workers == 1:
        uvicorn.Server(config).run([listener])
        return
    with tempfile.TemporaryDirectory(prefix="countersign-metrics-") as shared_metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared_metrics
        Multiprocess(config, [listener]).run()


def _raise_open_file_limit() -> None:
    """Each running call takes two sockets, and the usual default allows only 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65_536) if hard < 0 else hard, hard))
