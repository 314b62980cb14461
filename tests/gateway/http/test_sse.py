from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.http.sse import MAX_FRAME_BYTES, FrameTooLarge, SseParser

BOM = b"\xef\xbb\xbf"


def frames_of(stream, cuts=()):
    parser = SseParser()
    edges = [0, *sorted(cuts), len(stream)]
    return [frame for start, end in pairwise(edges) for frame in parser.feed(stream[start:end])]


def events_of(stream, cuts=()):
    return [(frame.event, frame.data) for frame in frames_of(stream, cuts) if frame.data is not None]


def by_the_specification(stream):
    """The HTML standard's algorithm, a line at a time, on the whole stream."""
    text = stream.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    events, name, data = [], "", []
    for line in text.split("\n")[:-1]:
        field, _, value = line.partition(":")
        if not line:
            events += [(name, "\n".join(data))] if data else []
            name, data = "", []
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif field == "event":
            name = value.removeprefix(" ")
    return events


CASES = {
    "every line ending": (b"data: a\n\ndata: b\r\n\r\ndata: c\r\rdata: d\n\r", [("", x) for x in "abcd"]),
    "a BOM": (BOM + b"data: a\n\n", [("", "a")]),
    "only the first BOM": (b"data: a\n\n" + BOM + b"data: b\n\n", [("", "a")]),
    "comments and unknown fields": (b": hi\nid: 1\nretry: 5\ndata: a\n: mid\n\n", [("", "a")]),
    "several data lines": (b"data: a\r\ndata\r\ndata:  b\r\n\r\n", [("", "a\n\n b")]),
    "an event's name": (b"event: error\ndata:x\n\nevent: lone\n\ndata: y\n\n", [("error", "x"), ("", "y")]),
    "wide characters": ("data: é\u2028\x85😀\n\n".encode(), [("", "é\u2028\x85😀")]),
    "an unfinished frame": (b"data: a\n\ndata: b\n", [("", "a")]),
}


@pytest.mark.parametrize(("stream", "expected"), CASES.values(), ids=CASES)
def test_a_stream_reads_the_same_whole_and_byte_by_byte(stream, expected):
    assert events_of(stream) == events_of(stream, range(len(stream))) == expected


TOKENS = [
    b"\n",
    b"\r",
    b"\r\n",
    b"\n\n",
    b"data",
    b"data: ",
    b"event:",
    b":",
    b" ",
    b"x",
    BOM,
    "😀".encode(),
    b"\xff",
]


@settings(max_examples=2000)
@given(
    st.lists(st.sampled_from(TOKENS), max_size=30).map(b"".join), st.lists(st.integers(0, 90), max_size=12)
)
def test_any_stream_at_any_split_follows_the_specification_and_keeps_its_bytes(stream, cuts):
    assert events_of(stream, cuts) == by_the_specification(stream)
    ended = stream + b"\ndata: x\n\n"
    assert b"".join(frame.raw for frame in frames_of(ended, cuts)) == ended.removeprefix(BOM)


def test_a_lone_comment_line_is_passed_on_at_once():
    assert [frame.raw for frame in SseParser().feed(b": ping\n")] == [b": ping\n"]


def test_a_frame_is_capped():
    parser = SseParser()
    assert parser.feed(b"x" * MAX_FRAME_BYTES) == []
    with pytest.raises(FrameTooLarge):
        parser.feed(b"x")
