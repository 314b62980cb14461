"""Many callers at once, and a provider that keeps its own bill."""

import asyncio
import random
import threading
import time
from collections import Counter

import aiohttp

from tests.support.provider import chunk, completion, ending
from tests.support.server import PRICE

PROMPT = [{"role": "user", "content": "Summarise the ticket. " * 20}]
OUTPUT_TOKENS = 60
MIXED_LIMITS = [None, 128_000, *[OUTPUT_TOKENS + 20] * 4]


def prompt_tokens(messages):
    return sum(4 + len(message["content"]) * 2 // 7 for message in messages)


def nanos(input_tokens, output_tokens):
    return (input_tokens * PRICE["input"] + output_tokens * PRICE["output"]) * 1000


CALL_NANOS = nanos(prompt_tokens(PROMPT), OUTPUT_TOKENS)


class BillingProvider:
    """A script that honours output limits, and bills each token that it makes, read or not.

    It makes `output` tokens if it may, and `overshoot` more after the gateway has hung up.
    """

    def __init__(self, output=OUTPUT_TOKENS, overshoot=0):
        self.billed = self.running = 0
        self._output, self._overshoot = output, overshoot
        self._lock = threading.Lock()

    def __call__(self, reply):
        request = reply.received.json
        output = min(self._output, request.get("max_tokens") or self._output)
        usage = {"prompt_tokens": prompt_tokens(request["messages"]), "completion_tokens": output}
        self._add(nanos(usage["prompt_tokens"], 0), running=1)
        try:
            if not request.get("stream"):
                self._add(nanos(0, output))
                reply.whole(completion("word " * output, usage=usage))
                return
            reply.start_stream()
            for made in range(1, output + 1):
                self._add(nanos(0, 1))
                try:
                    reply.send(chunk("word "))
                except ConnectionError:
                    self._add(nanos(0, min(self._overshoot, output - made)))
                    return
                time.sleep(0.002)
            reply.send(ending(usage=usage))
            reply.end_stream()
        finally:
            self._add(0, running=-1)

    def _add(self, amount, running=0):
        with self._lock:
            self.billed += amount
            self.running += running


def call_until_refused(urls, key, *, callers=200, leaving_share=0.0, prompt=PROMPT, limits=MIXED_LIMITS):
    """Each caller keeps calling, under new session names, until its budget is spent. Counts the replies."""
    return asyncio.run(_crowd(urls, key, callers, leaving_share, prompt, limits))


async def _crowd(urls, key, callers, leaving_share, prompt, limits):
    replies = Counter()

    async def keep_calling(number):
        chance, leaves = random.Random(number), number < callers * leaving_share
        for turn in range(10_000):
            body = {"model": "m", "messages": prompt, "stream": leaves or chance.random() < 0.5}
            body |= {"max_tokens": limit} if (limit := chance.choice(limits)) else {}
            headers = {"X-Countersign-Session": f"s{number}-{turn}"} if chance.random() < 0.8 else {}
            async with http.post(chance.choice(urls), json=body, headers=headers) as reply:
                code = reply.headers.get("X-Countersign-Error", "ok")
                if leaves and code == "ok":
                    for _ in range(chance.randrange(1, 40)):
                        await reply.content.readline()
                    reply.close()
                    code = "left"
                elif b'"error"' in await reply.read() and code == "ok":
                    code = "broken"
            replies[code] += 1
            if code == "budget_exceeded":
                return
            if reply.status != 200:
                await asyncio.sleep(chance.random() / 2)

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), headers={"Authorization": f"Bearer {key}"}
    ) as http:
        await asyncio.gather(*map(keep_calling, range(callers)))
    return replies
