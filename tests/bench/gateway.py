"""What the benchmark needs from anything that it measures."""

from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.bench.rows import cpu_microseconds_per_chunk


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: dict = field(default_factory=dict)
    # For MCP: what goes before the upstream's own name of a tool, and whether legacy clients open sessions.
    prefix: str = ""
    with_sessions: bool = False


class Gateway:
    name: str
    title: str

    def serves(self, row):
        return not row.with_policies

    def install(self):
        """Fetch what is missing, while the network is still there, and describe the version."""
        raise NotImplementedError

    def serving(self, upstream_url, folder):
        """A context manager that runs the gateway and gives its Endpoint."""
        raise NotImplementedError

    def endpoint_for(self, row, endpoint):
        """Where a row's calls go, given what `serving` gave."""
        return endpoint

    def finish(self, load, run):
        """Wait for the work that a run left behind, and move the run's end to match."""

    def audit(self, run):
        """Check, off the clock, what a run should have produced."""


class NoGateway(Gateway):
    """The load goes straight to the upstream, which shows the most that the two can do on their core."""

    name = "upstream"
    title = "Upstream alone"

    def serves(self, row):
        return super().serves(row) and row.figure is not cpu_microseconds_per_chunk

    def install(self):
        return ""

    @contextmanager
    def serving(self, upstream_url, folder):
        yield upstream_url

    def endpoint_for(self, row, url):
        return Endpoint(f"{url}/mcp/{row.work.backend}" if row.is_mcp else f"{url}/v1/chat/completions")
