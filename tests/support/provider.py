"""A scripted stand-in for a model provider, on a real loopback socket."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROVIDER_KEY = "provider/key+0123456789abcdef"
USAGE = {"prompt_tokens": 12, "completion_tokens": 5, "total_tokens": 17}
DONE = b"data: [DONE]\n\n"


def completion(content="Hello there.", *, usage=USAGE, finish_reason="stop", model="m", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice | {"finish_reason": finish_reason}],
        "usage": usage,
    }


def frame(**fields):
    document = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", **fields}
    return f"data: {json.dumps(document, ensure_ascii=False)}\n\n".encode()


def chunk(content=None, *, index=0, finish_reason=None, **delta):
    delta |= {} if content is None else {"content": content}
    return frame(choices=[{"index": index, "delta": delta, "finish_reason": finish_reason}])


def ending(finish_reason="stop", usage=USAGE):
    return chunk(finish_reason=finish_reason) + frame(choices=[], usage=usage) + DONE


def replying(body, status=200, headers=()):
    """A script that sends one whole reply: bytes as they are, anything else as JSON."""
    return lambda reply: reply.whole(body, status, headers)


def streaming(*parts, clean_end=True):
    """A script that sends each part of a stream, and waits at a part that is a threading.Event."""

    def script(reply):
        reply.start_stream()
        for part in parts:
            if isinstance(part, threading.Event):
                part.wait(60)
            else:
                reply.send(part)
        if clean_end:
            reply.end_stream()

    return script


@dataclass
class Received:
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Reply(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.whole(
            {"object": "list", "data": [{"id": name, "object": "model"} for name in self.server.models]}
        )

    def do_POST(self):
        self.received = Received(
            self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))
        )
        self.server.received.append(self.received)
        # A script that does not end its reply drops the connection.
        self.close_connection = True
        try:
            script = self.server.scripts.popleft()
        except IndexError:
            script = self.server.default
        script(self)

    def whole(self, body, status=200, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._start(
            status, {"Content-Type": "application/json", "Content-Length": len(body), **dict(headers)}
        )
        self.wfile.write(body)
        self.close_connection = False

    def start_stream(self, headers=()):
        self._start(
            200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked", **dict(headers)}
        )

    def send(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def end_stream(self):
        self.send(b"")
        self.close_connection = False

    def wait_for_hangup(self):
        """True once the gateway has closed the connection."""
        self.connection.settimeout(30)
        with suppress(ConnectionError):
            return self.connection.recv(1) == b""
        return True

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


def answer_plainly(reply):
    if reply.received.json.get("stream"):
        streaming(chunk("Hello", role="assistant"), chunk(" there."), ending())(reply)
    else:
        reply.whole(completion())


class Provider(ThreadingHTTPServer):
    """Use as a context manager. Each call takes the next script given to `will`, or else `default`."""

    request_queue_size = 512

    def __init__(self, models=("m",)):
        super().__init__(("127.0.0.1", 0), Reply)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.models = models
        self.reset()

    def reset(self):
        self.scripts, self.received, self.default = deque(), [], answer_plainly

    def will(self, *scripts):
        self.scripts.extend(scripts)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The gateway hangs up on purpose in many tests."""
