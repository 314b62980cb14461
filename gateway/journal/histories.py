"""Recognises a resent history, so that an event names only the messages that are new.

A session's row keeps checkpoints of its last few calls' message lists: a hash of the whole list, and of
the list less its last 1, 2, 4, … messages. Any worker can match against them, and a client that rewrites
the end of its history still gets a prefix.
"""

from collections.abc import Sequence
from hashlib import sha256

import msgspec

from gateway.receipts.events import Prefix

MAX_HISTORIES = 6
_CHECKPOINT_BYTES = 16


class _History(msgspec.Struct, array_like=True):
    seq: int
    checkpoints: dict[int, bytes]  # by message count


_decode = msgspec.msgpack.Decoder(list[_History]).decode


def advance(
    stored: bytes, secret: bytes, seq: int, fingerprints: Sequence[bytes]
) -> tuple[Prefix | None, bytes]:
    """Return the longest known prefix of event `seq`'s messages, and the histories with this one added."""
    histories = _decode(stored) if stored else []
    total = len(fingerprints)
    own_counts = {total, *(total - (1 << power) for power in range(total.bit_length()))} - {0}
    known_counts = {count for history in histories for count in history.checkpoints if count <= total}
    hashes = _prefix_hashes(secret, fingerprints, sorted(own_counts | known_counts))

    prefix = None
    kept = [_History(seq, {count: hashes[count] for count in own_counts})]
    for history in histories:
        shared = max(
            (count for count, mark in history.checkpoints.items() if hashes.get(count) == mark), default=0
        )
        if shared > (prefix.count if prefix else 0):
            prefix = Prefix(history.seq, shared)
        if shared < max(history.checkpoints, default=0):
            kept.append(history)
    return prefix, msgspec.msgpack.encode(kept[:MAX_HISTORIES])


def _prefix_hashes(secret: bytes, fingerprints: Sequence[bytes], counts: list[int]) -> dict[int, bytes]:
    running, done, hashes = sha256(secret), 0, {}
    for count in counts:
        running.update(b"".join(fingerprints[done:count]))
        hashes[count], done = running.digest()[:_CHECKPOINT_BYTES], count
    return hashes
