"""The table's rows: what is sent, over how many connections, and which figure is read off the run."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.bench import bodies
from tests.bench.upstream import CHUNKS


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    body: Callable
    connections: int
    figure: Callable
    must_match_portkey: bool = False
    with_policies: bool = False


def rate(run):
    return run.completed / run.seconds


def p50_milliseconds(run):
    return run.p50_seconds * 1e3


def cpu_microseconds_per_chunk(run):
    return run.cpu_seconds * 1e6 / (run.completed * CHUNKS)


ROWS = {
    row.name: row
    for row in [
        Row("1k", "1 KB chat, req/s", bodies.small, 64, rate, must_match_portkey=True),
        Row("1k-policies", "1 KB chat under 54 policies, req/s", bodies.small, 64, rate, with_policies=True),
        Row("200k", "200 KB history, req/s", bodies.history, 16, rate, must_match_portkey=True),
        Row("200k-single", "200 KB message, req/s", bodies.single_message, 16, rate, must_match_portkey=True),
        Row("latency", "1 KB chat, p50 ms", bodies.small, 1, p50_milliseconds),
        Row("stream", "100-chunk streams/s", bodies.stream, 32, rate),
        Row("chunk", "CPU µs per paced chunk", bodies.paced_stream, 4, cpu_microseconds_per_chunk),
    ]
}
