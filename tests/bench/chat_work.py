"""A row's chat calls."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from tests.bench.bodies import with_nonce
from tests.bench.errors import BenchError
from tests.bench.load import Load
from tests.bench.processes import http
from tests.bench.upstream import STREAM_FLAG, STREAM_TEXT
from tests.bench.words import LAST_WORD, REPLY_TEXT


@dataclass(frozen=True)
class Chat:
    body: Callable

    def load(self, endpoint, connections):
        body = self.body()
        terminator = "data: [DONE]" if STREAM_FLAG.search(body) else "}"
        return Load(endpoint.url, [endpoint.headers], body, (LAST_WORD, terminator), len(body))

    def check_one(self, load, upstream_url):
        """One call, to see that the upstream gets the whole request and the client the whole answer."""
        request = json.loads(with_nonce(load.body))
        reply = http.post(load.url, json=request, headers=load.headers[0])
        if not reply.is_success:
            raise BenchError(f"HTTP {reply.status_code} {reply.text[:200]}")
        if _answer(reply.text) != (STREAM_TEXT if request.get("stream") else REPLY_TEXT):
            raise BenchError(f"the reply is not the upstream's: {reply.text[:200]}")
        if _prompt(http.get(f"{upstream_url}/last").json()) != _prompt(request):
            raise BenchError("the upstream did not get the messages and tools that were sent")

    def agrees(self, run, upstream_calls):
        return upstream_calls >= run.completed


def _answer(text):
    try:
        if not text.startswith("data:"):
            return json.loads(text)["choices"][0]["message"]["content"]
        chunks = [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data: {")]
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        return "".join(choice["delta"].get("content") or "" for choice in choices)
    except ValueError, LookupError:
        return None


def _prompt(request):
    # A gateway may drop a null field, which changes nothing.
    messages = [{key: value for key, value in sent.items() if value} for sent in request["messages"]]
    return messages, request.get("tools")
