"""Times every page and REST list with a hundredfold difference in data, and streams beside a busy dashboard.

docs/performance.md describes the method.
"""

import argparse
import asyncio
import statistics
import sys
import time
from contextlib import ExitStack

from tests.bench import cores
from tests.bench.__main__ import scratch_folder, upstream
from tests.bench.pages.streams import STREAMS, VISITORS, relay
from tests.support.server import Install
from tests.support.services import Postgres

MOST_RATIO = 2
MOST_GAP_MS = 50
# Downloads, whose size is that of the data.
GROWING = ("archive_file", "api-archives-download")
SHOWN = 8


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.pages", description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000, help="in the large install")
    parser.add_argument("--rounds", type=int, default=9, help="requests for each page and install")
    parser.add_argument("--seconds", type=float, default=10, help="length of each run of streams")
    parser.add_argument("--postgres", action="store_true", help="on PostgreSQL in place of SQLite")
    parser.add_argument("--all", action="store_true", help="list every page, not only the worst")
    return parser.parse_args()


def milliseconds(server, furnished, visit):
    started = time.perf_counter()
    reply = server.http.get(visit["url"], headers=furnished["headers"][visit["who"]], follow_redirects=True)
    reply.raise_for_status()
    return (time.perf_counter() - started) * 1000


def time_pages(sites, rounds):
    """The two installs take turns, so that a change in the machine's speed meets both."""
    for pair in zip(*(furnished["visits"] for _, furnished in sites), strict=True):
        if pair[0]["title"] not in GROWING:
            runs = [
                [milliseconds(*each, visit) for each, visit in zip(sites, pair, strict=True)]
                for _ in range(rounds + 1)
            ]
            small, large = map(statistics.median, zip(*runs[1:], strict=True))
            yield pair[0]["title"], small, large, *(visit["queries"] for visit in pair)


def report_pages(rows, sites, everything):
    sizes = [
        f"{furnished['events']:,} events in {furnished['sessions']:,} sessions" for _, furnished in sites
    ]
    print(f"{len(rows)} pages and lists. Small: {sizes[0]}. Large: {sizes[1]}.\n")
    print("| Page | Small, ms | Large, ms | Ratio | Queries |\n|---|---:|---:|---:|---:|")
    slowest, steepest = (sorted(rows, key=key)[-SHOWN:] for key in (lambda r: r[2], lambda r: r[2] / r[1]))
    for title, small, large, few, many in sorted(
        rows if everything else {*slowest, *steepest}, key=lambda r: -r[2]
    ):
        print(f"| {title} | {small:.0f} | {large:.0f} | {large / small:.2f} | {few}, {many} |")
    print(
        f"\nThe median page takes {statistics.median(row[2] for row in rows):.0f} ms in the large install.\n"
    )
    for title, small, large, few, many in rows:
        if large > small * MOST_RATIO:
            yield f"{title} takes {large / small:.1f} times as long."
        if many > few:
            yield f"{title} makes {many} queries in place of {few}."


def report_streams(server, furnished, seconds):
    pages = [each for each in furnished["visits"] if each["title"] not in GROWING]
    visits = [(each["url"], furnished["headers"][each["who"]]) for each in pages]
    print(f"| {STREAMS} streams | Median stream, ms | p99 gap, ms | Longest gap, ms | Pages a second |")
    print("|---|---:|---:|---:|---:|")
    for title, busy in (("Alone", []), (f"With {VISITORS} visitors", visits)):
        run = asyncio.run(
            relay(server.origin, "/t/acme/v1/chat/completions", furnished["agent_key"], busy, seconds)
        )
        print(f"| {title} | {' | '.join(f'{figure:.0f}' for figure in run)} |")
    if run.p99_gap_ms > MOST_GAP_MS:
        yield f"A busy dashboard delays one chunk in a hundred by {run.p99_gap_ms:.0f} ms."


def main():
    options = parse_options()
    with ExitStack() as stack:
        origin, sites = stack.enter_context(upstream()), []
        postgres = options.postgres and stack.enter_context(Postgres())
        for sessions in (options.sessions // 100, options.sessions):
            print(f"Recording {sessions:,} sessions", file=sys.stderr)
            database = {"DATABASE_URL": postgres.new_database()} if postgres else {}
            install = stack.enter_context(Install(stack.enter_context(scratch_folder()), **database))
            furnished = install.furnish(origin, sessions)
            if postgres:
                install.sql("ANALYZE")
            with cores.pinned(cores.GATEWAY_CORE):
                sites.append((install.serve(), furnished))
        with cores.pinned(cores.LOAD_CORE):
            problems = list(report_pages(list(time_pages(sites, options.rounds)), sites, options.all))
            sites[0][0].stop()
            problems += report_streams(*sites[1], options.seconds)
    return "\n".join(problems) or 0


if __name__ == "__main__":
    sys.exit(main())
