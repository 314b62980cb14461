"""Reading a backend's events, from a response that has already arrived."""

import asyncio
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from gateway.mcp.upstream.reading import Events

LINES = ['\ufeffdata: {"id":', "data:1}", "", ": ping", "event: other", "data: no", "", "id: 7", "data:", ""]
LINES += ["event: message", 'data: {"id":2}', "", "id: 8", 'data: {"id":3}']


async def read_all(chunks):
    chunks, events, ids = iter(chunks), Events(None), []

    async def read(size):
        return next(chunks, b"")

    while message := await events.next(SimpleNamespace(content=SimpleNamespace(read=read))):
        ids.append(message.id)
    return ids, events.last_id


@given(st.sampled_from(["\n", "\r", "\r\n"]), st.sets(st.integers(1, 100)))
def test_whole_events_are_read_wherever_the_stream_is_cut(end, cuts):
    text, cuts = "".join(line + end for line in LINES).encode(), sorted(cuts)
    chunks = [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
    assert asyncio.run(read_all(chunks)) == ([1, 2], "7")


def test_a_flood_gives_way_to_other_work():
    async def main():
        reading = asyncio.create_task(read_all([b"\n" * 1000]))
        await asyncio.sleep(0)
        assert not reading.done()
        await reading

    asyncio.run(main())
