"""How relayed streams fare while people use the dashboard as hard as they can."""

import asyncio
import itertools
import statistics
import time
from typing import NamedTuple

import aiohttp

from tests.bench.errors import BenchError
from tests.bench.upstream import MODEL, PACE_PHRASE

STREAMS = 20
VISITORS = 16
BODY = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": PACE_PHRASE}]}


class Relayed(NamedTuple):
    median_stream_ms: float
    p99_gap_ms: float
    longest_gap_ms: float
    pages_a_second: float


async def relay(origin, chat_path, key, visits, seconds):
    """`visits` are the (path, headers) that visitors fetch in turn, with no pause. Give none for quiet."""
    lengths, gaps, pages = [], [], []
    end, turns = time.monotonic() + seconds, itertools.cycle(visits)

    async def stream(http):
        while (started := time.monotonic()) < end:
            async with http.post(chat_path, json=BODY, headers={"Authorization": f"Bearer {key}"}) as reply:
                arrivals = [(time.monotonic(), part) async for part in reply.content.iter_any()]
            if not arrivals[-1][1].endswith(b"[DONE]\n\n"):
                raise BenchError(f"a stream ended with {arrivals[-1][1][-200:]}")
            lengths.append(arrivals[-1][0] - started)
            gaps.extend(later[0] - earlier[0] for earlier, later in itertools.pairwise(arrivals))

    async def visit(http):
        while visits and time.monotonic() < end:
            path, headers = next(turns)
            async with http.get(path, headers=headers, raise_for_status=True) as reply:
                pages.append(len(await reply.read()))

    async with aiohttp.ClientSession(origin, cookie_jar=aiohttp.DummyCookieJar()) as http:
        await asyncio.gather(*(stream(http) for _ in range(STREAMS)), *(visit(http) for _ in range(VISITORS)))
    p99 = statistics.quantiles(gaps, n=100)[-1]
    return Relayed(statistics.median(lengths) * 1000, p99 * 1000, max(gaps) * 1000, len(pages) / seconds)
