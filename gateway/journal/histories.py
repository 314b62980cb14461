"""Recognises a resent history, so that an event names only the messages that are new.

A session's row keeps checkpoints of its last few calls' message lists: a hash of the whole list, and of
the list less its last 1, 2, 4, … messages. Any worker can match against them, and a client that rewrites
the end of its history still gets a prefix. The first message is matched apart from the rest, because it is
often a system prompt that tells the time.
"""

from collections.abc import Sequence
from hashlib import sha256

import msgspec

from gateway.receipts.content import salt_for
from gateway.receipts.events import Prefix

MAX_HISTORIES = 6
_CHECKPOINT_BYTES = 16


class _History(msgspec.Struct, array_like=True):
    seq: int
    first: bytes
    checkpoints: dict[int, bytes]  # by message count


_decode = msgspec.msgpack.Decoder(list[_History]).decode


def advance(
    stored: bytes, secret: bytes, seq: int, fingerprints: Sequence[bytes]
) -> tuple[Prefix | None, bytes]:
    """Return the longest known prefix of event `seq`'s messages, and the histories with this one added."""
    histories = _decode(stored) if stored else []
    total, first = len(fingerprints), salt_for(secret, fingerprints[0])
    own_counts = {total, *(total - (1 << power) for power in range(total.bit_length()))} - {0}
    known_counts = {count for history in histories for count in history.checkpoints if count <= total}
    hashes = _hashes_after_first(secret, fingerprints, sorted(own_counts | known_counts))

    prefix, longest = None, 0
    kept = [_History(seq, first, {count: hashes[count] for count in own_counts})]
    for history in histories:
        start = int(history.first != first)
        count = max(
            (count for count, mark in history.checkpoints.items() if hashes.get(count) == mark), default=0
        )
        if count - start > longest:
            prefix, longest = Prefix(history.seq, count, start), count - start
        if count < max(history.checkpoints):
            kept.append(history)
    return prefix, msgspec.msgpack.encode(kept[:MAX_HISTORIES])


def _hashes_after_first(secret: bytes, fingerprints: Sequence[bytes], counts: list[int]) -> dict[int, bytes]:
    running, done, hashes = sha256(b"history" + secret), 1, {}
    for count in counts:
        running.update(b"".join(fingerprints[done:count]))
        hashes[count], done = running.digest()[:_CHECKPOINT_BYTES], count
    return hashes
