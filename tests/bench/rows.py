"""The table's rows: what is sent, over how many connections, and which figure is read off the run."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.bench import bodies
from tests.bench.chat_work import Chat
from tests.bench.tool_work import ToolCall, ToolList, ToolWork
from tests.bench.upstream import CHUNKS


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    work: Chat | ToolWork
    connections: int
    figure: Callable
    must_match_portkey: bool = False
    with_policies: bool = False
    # How many times the faster MCP peer's rate Countersign must reach.
    lead: int = 0

    @property
    def is_mcp(self):
        return isinstance(self.work, ToolWork)


def rate(run):
    return run.completed / run.seconds


def p50_milliseconds(run):
    return run.p50_seconds * 1e3


def cpu_microseconds_per_chunk(run):
    return run.cpu_seconds * 1e6 / (run.completed * CHUNKS)


ROWS = {
    row.name: row
    for row in [
        Row("1k", "1 KB chat, req/s", Chat(bodies.small), 64, rate, must_match_portkey=True),
        Row(
            "1k-policies",
            "1 KB chat under 54 policies, req/s",
            Chat(bodies.small),
            64,
            rate,
            with_policies=True,
        ),
        Row("200k", "200 KB history, req/s", Chat(bodies.history), 16, rate, must_match_portkey=True),
        Row(
            "200k-single",
            "200 KB message, req/s",
            Chat(bodies.single_message),
            16,
            rate,
            must_match_portkey=True,
        ),
        Row("latency", "1 KB chat, p50 ms", Chat(bodies.small), 1, p50_milliseconds),
        Row("stream", "100-chunk streams/s", Chat(bodies.stream), 32, rate),
        Row("chunk", "CPU µs per paced chunk", Chat(bodies.paced_stream), 4, cpu_microseconds_per_chunk),
        Row("tool-call", "tools/call in sessions, calls/s", ToolCall(tool="lookup"), 64, rate, lead=20),
        Row(
            "tool-modern",
            "tools/call, 2026-07-28, calls/s",
            ToolCall(tool="lookup", is_modern=True),
            64,
            rate,
        ),
        Row("tool-large", "tools/call, 200 KB result, calls/s", ToolCall(tool="report"), 16, rate),
        Row("tool-list", "tools/list of 2,000, lists/s", ToolList(), 4, rate),
    ]
}
