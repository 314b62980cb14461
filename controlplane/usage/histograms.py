"""Latency histograms. Each is one integer with 64 bits for each bucket, so adding two merges them."""

import struct
from bisect import bisect_left
from itertools import accumulate

_BITS, _BYTES = 64, 8
# Each bucket's highest value, in milliseconds: six to a doubling, up to an hour. Stored rows depend on these.
_TOPS: list[int] = [0, *sorted({round(2 ** (step / 6)) for step in range(132)})]
_ONES = [1 << _BITS * bucket for bucket in range(len(_TOPS))]


def sample(milliseconds: int) -> int:
    return _ONES[bisect_left(_TOPS, milliseconds, hi=len(_TOPS) - 1)]


def pack(histogram: int) -> bytes:
    """The first bucket in use, then the counts from there."""
    if not histogram:
        return b""
    first = ((histogram & -histogram).bit_length() - 1) // _BITS
    return bytes([first]) + _to_bytes(histogram >> first * _BITS)


def unpack(stored: bytes) -> int:
    return int.from_bytes(stored[1:], "little") << stored[0] * _BITS if stored else 0


def percentile(histogram: int, percent: int) -> int | None:
    """In milliseconds, and within the bucket of the true value."""
    if histogram <= 0:
        return None
    data = _to_bytes(histogram)
    counts: tuple[int, ...] = struct.unpack(f"<{len(data) // _BYTES}Q", data)
    reached = list(accumulate(counts))
    rank = -(-reached[-1] * percent // 100)
    bucket = bisect_left(reached, rank)
    low, high = _TOPS[bucket - 1] + 1 if bucket else 0, _TOPS[bucket]
    above = (reached[bucket] - rank + 0.5) / counts[bucket]
    return round(high - above * (high - low))


def _to_bytes(histogram: int) -> bytes:
    return histogram.to_bytes(-(-histogram.bit_length() // _BITS) * _BYTES, "little")
