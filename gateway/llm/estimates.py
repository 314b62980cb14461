"""Token counts for calls whose provider has not reported any, or not yet."""

from collections.abc import Callable, Iterable, Iterator
from math import ceil
from string import ascii_lowercase
from typing import Any

import msgspec

from gateway.llm.view import Message, Reply, Request, Tokens

BYTES_PER_TOKEN = 4
# No text that a model writes averages more. In bytes, Cyrillic and Indic scripts do.
MOST_CHARACTERS_PER_TOKEN = 6
# An image's tokens have nothing to do with the length of its base64.
TOKENS_PER_ATTACHMENT = 1500
# Held for a request that sets no output limit.
DEFAULT_OUTPUT_HOLD = 4096
# Reasoning is billed but not sent, so a silent upstream is taken to be producing it.
HIDDEN_TOKENS_PER_SECOND = 50
# A provider goes on producing until it notices that a stream was cut.
UNSEEN_TOKENS, UNSEEN_SECONDS = 16, 0.25
# Frames come in bursts, so a stream that was cut at once can seem faster than this, and seldom is.
_FAST_TOKENS_PER_SECOND = 500
_WORD_BYTES = f"{ascii_lowercase} ".encode()
_NON_ASCII_BYTES = bytes(range(128, 256))
_SAMPLE_BYTES = 512


def input_tokens(text_bytes: int, attachments: int) -> int:
    return _tokens_in(text_bytes) + attachments * TOKENS_PER_ATTACHMENT


def hold(request: Request) -> Tokens:
    """More than the call is likely to use."""
    output_limit = DEFAULT_OUTPUT_HOLD if request.output_limit is None else request.output_limit
    return Tokens(input=request.estimated_input_tokens * 4 // 3, output=output_limit * request.choices)


def budgeted_input(request: Request, body: bytes, read_message: Callable[[Any], Message]) -> int:
    """The input that a budget holds. Digits, hex and base64 take far more tokens than words do."""
    likely, text = request.estimated_input_tokens, body
    if len(body) > likely * BYTES_PER_TOKEN:
        # The rest is attachments, whose base64 says nothing of the text beside them.
        texts = "".join(_texts(map(read_message, request.messages))).encode(errors="replace")
        text = texts + msgspec.json.encode([request.tools, request.parameters])
    sample = text[:: len(text) // _SAMPLE_BYTES | 1]
    not_words = sample.translate(None, _WORD_BYTES)
    dense = len(not_words.translate(None, _NON_ASCII_BYTES))
    # A token for four bytes of words, for two of other scripts, and for each other byte.
    scale = (len(sample) + len(not_words) + 2 * dense) / len(sample)
    return ceil(likely * 4 / 3 + max(scale - 4 / 3, 0) * len(text) / BYTES_PER_TOKEN)


def least_output(reply: Reply, output_frames: int) -> int:
    """Errs low, so that a provider that keeps to its limit is never cut. A few frames carry no token."""
    characters = sum(map(len, _texts(reply.messages)))
    return max(output_frames * 9 // 10 - 8, characters // MOST_CHARACTERS_PER_TOKEN)


def used(request: Request, reply: Reply, silent_seconds: float, held_output: int | None = None) -> Tokens:
    """The likely use of a whole reply with no usage: what was seen, and hidden reasoning within the hold."""
    seen = _tokens_in(_output_bytes(reply))
    output = min(seen + int(silent_seconds * HIDDEN_TOKENS_PER_SECOND), held_output or hold(request).output)
    if request.output_limit is None:
        output = max(output, seen)
    return _at_least(reply, Tokens(input=request.estimated_input_tokens, output=output))


def used_until_cut(
    reply: Reply,
    output_frames: int,
    silent_seconds: float,
    seconds: float,
    least: Tokens,
    most: int | None,
) -> Tokens:
    """The use of a reply that was cut `seconds` after its request left, with at `most` this much output.

    It errs high, as a hold does, since a cap must hold against the provider's own count.
    """
    output = max(output_frames, _tokens_in(_output_bytes(reply)) * 4 // 3)
    if output:
        sustained = max(output / UNSEEN_SECONDS, _FAST_TOKENS_PER_SECOND)
        pace = min(output / max(seconds - silent_seconds, 0.001), sustained)
        output += UNSEEN_TOKENS + int(pace * UNSEEN_SECONDS)
    hidden = int(silent_seconds * HIDDEN_TOKENS_PER_SECOND)
    most = max(output, DEFAULT_OUTPUT_HOLD) if most is None else most
    return _at_least(reply, least._replace(output=min(max(output, least.output) + hidden, most)))


def output_after_hanging_up(request: Request) -> int:
    """What a provider may still make of a call that the gateway stops. Many finish an unstreamed one."""
    return (UNSEEN_TOKENS if request.stream else DEFAULT_OUTPUT_HOLD) * request.choices


def _at_least(reply: Reply, estimate: Tokens) -> Tokens:
    # Some servers report running counts, which are exact as far as they go. Others send zeros until the end.
    so_far = reply.tokens if reply.tokens and any(reply.tokens) else estimate
    return so_far._replace(output=max(so_far.output, estimate.output))


def _output_bytes(reply: Reply) -> int:
    return sum(len(text.encode(errors="replace")) for text in _texts(reply.messages))


def _texts(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        yield message.text
        yield message.reasoning
        yield from (call.name + call.arguments for call in message.tool_calls)


def _tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)
