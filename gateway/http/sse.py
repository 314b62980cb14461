"""Splits a server-sent event stream into frames, wherever its bytes happen to be cut."""

import re

import msgspec

MAX_FRAME_BYTES = 16 * 1024**2

# The end of a line, then an empty one. A line ends with CR, LF or both.
_FRAME_END = re.compile(rb"\n\n|[\n\r]\r\n?")
_COMMENT_LINE = re.compile(rb":[^\r\n]{0,200}\r?\n")
_UTF8_BOM = b"\xef\xbb\xbf"


class Frame(msgspec.Struct, frozen=True, gc=False):
    raw: bytes
    # None for a frame that dispatches no event, such as a comment.
    data: str | None
    event: str = ""


class FrameTooLarge(Exception):
    pass


class SseParser:
    """The frames' raw bytes add up to the stream, less a leading BOM and an unfinished last frame."""

    __slots__ = ("_at_start", "_buffer")

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._at_start = True

    def feed(self, chunk: bytes) -> list[Frame]:
        buffer = self._buffer
        searched = max(len(buffer) - 1, 0)
        buffer += chunk
        if self._at_start:
            if len(buffer) < len(_UTF8_BOM) and _UTF8_BOM.startswith(buffer):
                return []
            if buffer.startswith(_UTF8_BOM):
                del buffer[: len(_UTF8_BOM)]
            self._at_start, searched = False, 0
        ends = [match.end() for match in _FRAME_END.finditer(buffer, searched)]
        start = ends[-1] if ends else 0
        # A keep-alive often has no empty line after it, and is of no use unless it is passed on now.
        if _COMMENT_LINE.fullmatch(buffer, start):
            ends.append(len(buffer))
        frames, start = [], 0
        if ends:
            whole = bytes(buffer[: ends[-1]])
            del buffer[: ends[-1]]
            for end in ends:
                frames.append(_parse(whole[start:end]))
                start = end
        if len(buffer) > MAX_FRAME_BYTES:
            raise FrameTooLarge
        return frames


def _parse(raw: bytes) -> Frame:
    lines = raw.splitlines()
    if len(lines) == 2 and raw.startswith(b"data: "):  # nearly every frame
        return Frame(raw, lines[0][6:].decode("utf-8", "replace"))
    data: list[bytes] = []
    event = b""
    for line in lines:
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif name == b"event":
            event = value.removeprefix(b" ")
    if not data:
        return Frame(raw, None)
    return Frame(raw, b"\n".join(data).decode(errors="replace"), event.decode(errors="replace"))
