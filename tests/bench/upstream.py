"""A stand-in provider and MCP server that does as little as it can: `python -m tests.bench.upstream PORT`.

`GET /calls` counts the chat and tool calls so far, and `GET /last` returns the last one's body.
"""

import asyncio
import json
import re
import sys

import httptools
import uvloop

from tests.bench import tool_server
from tests.bench.words import LAST_WORD, REPLY_TEXT

MODEL = "gpt-4o-mini"
CHUNKS = 100
CHUNK_GAP_SECONDS = 0.005
# A request asks for a paced stream in its prompt, which every gateway passes on.
PACE_PHRASE = "Answer slowly."

STREAM_WORDS = [f"word{n} " for n in range(CHUNKS - 1)] + [LAST_WORD]
STREAM_TEXT = "".join(STREAM_WORDS)

USAGE = {"prompt_tokens": 250, "completion_tokens": CHUNKS, "total_tokens": 250 + CHUNKS}
STREAM_FLAG = re.compile(rb'"stream":\s*true')
# Larger requests are never streamed: searching them would slow the upstream down.
MAX_SEARCHED_BYTES = 16_000


def _completion(kind, **fields):
    common = {"id": "chatcmpl-bench", "object": kind, "created": 1_700_000_000, "model": MODEL}
    return json.dumps(common | fields, separators=(",", ":")).encode()


def _whole(body, status=b"200 OK"):
    head = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % (status, len(body)) + body


def _frame(data):
    event = b"data: %b\n\n" % data
    return b"%x\r\n%b\r\n" % (len(event), event)


def _delta(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return _frame(_completion("chat.completion.chunk", choices=[choice]))


MESSAGE = {"role": "assistant", "content": REPLY_TEXT}
CHOICE = {"index": 0, "message": MESSAGE, "finish_reason": "stop"}
REPLY = _whole(_completion("chat.completion", choices=[CHOICE], usage=USAGE))
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
ROLE_FRAME = _delta({"role": "assistant", "content": ""})
WORD_FRAMES = [_delta({"content": word}) for word in STREAM_WORDS]
FINISH_FRAME = _delta({}, "stop")
USAGE_FRAME = _frame(_completion("chat.completion.chunk", choices=[], usage=USAGE))
STREAM_END = _frame(b"[DONE]") + b"0\r\n\r\n"


class Provider(asyncio.Protocol):
    calls = 0
    last_parts = ()

    def connection_made(self, transport):
        self.transport = transport
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_begin(self):
        self.path, self.parts = b"", []

    def on_url(self, part):
        self.path += part

    def on_body(self, part):
        self.parts.append(part)

    def on_message_complete(self):
        if self.path == b"/v1/chat/completions":
            self.answer()
        elif self.path.startswith(b"/mcp/"):
            self.answer_mcp()
        elif self.path == b"/calls":
            self.transport.write(_whole(b"%d" % Provider.calls))
        elif self.path == b"/last":
            self.transport.write(_whole(b"".join(Provider.last_parts)))
        else:
            self.transport.write(_whole(b"{}", b"404 Not Found"))

    def count(self):
        Provider.calls += 1
        Provider.last_parts = self.parts

    def answer_mcp(self):
        if self.parser.get_method() != b"POST":
            self.transport.write(_whole(b"", b"405 Method Not Allowed"))
            return
        method, reply = tool_server.respond(self.path.removeprefix(b"/mcp/").decode(), b"".join(self.parts))
        if method == "tools/call":
            self.count()
        self.transport.write(_whole(reply) if reply else _whole(b"", b"202 Accepted"))

    def answer(self):
        self.count()
        body = b"".join(self.parts) if sum(map(len, self.parts)) < MAX_SEARCHED_BYTES else b""
        if not STREAM_FLAG.search(body):
            self.transport.write(REPLY)
            return
        usage = USAGE_FRAME if b'"include_usage"' in body else b""
        frames = [STREAM_HEAD + ROLE_FRAME, *WORD_FRAMES, FINISH_FRAME + usage + STREAM_END]
        if PACE_PHRASE.encode() in body:
            self.trickle(iter(frames))
        else:
            self.transport.write(b"".join(frames))

    def trickle(self, frames):
        if not self.transport.is_closing() and (frame := next(frames, None)):
            self.transport.write(frame)
            asyncio.get_running_loop().call_later(CHUNK_GAP_SECONDS, self.trickle, frames)


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Provider, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
