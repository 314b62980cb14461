"""An MCP server on the official SDK, in a loopback process of its own.

    with Fixture("legacy") as fixture:  # or "modern", or "both"
        McpClient(fixture.url).initialize()

mcp_fixture_tools.py and mcp_fixture_server.py say what it offers. It takes seconds to start, so share one.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.processes import stop

ROOT = Path(__file__).parents[2]


class Fixture:
    def __init__(self, eras="both"):
        self.eras = eras

    def __enter__(self):
        # Requests wait in this socket's queue while the server starts.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self.url = f"{self.origin}/mcp"
            module = "tests.support.mcp_fixture_server"
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, self.eras, str(listener.fileno())],
                cwd=ROOT,
                env={"PATH": os.environ["PATH"]},
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.counts()
        return self

    def __exit__(self, *_):
        stop(self.process)

    def config(self, name, **fields):
        """Its entry under a tenant's `backends`."""
        return {"name": name, "kind": "mcp", "url": self.url, **fields}

    def counts(self):
        """How often each thing has happened, such as "count:KEY", "waiting:KEY" and "cancelled:KEY"."""
        return httpx.get(f"{self.origin}/counts", timeout=90, trust_env=False, verify=False).json()
