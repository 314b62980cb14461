"""Ids of sessions, calls and leases: UUIDv7, so that they sort by age and indexes grow at one end."""

import time
from random import getrandbits

# Stands in a reply's headers where no session was involved.
NO_SESSION = "00000000-0000-0000-0000-000000000000"

_VERSION_AND_VARIANT = 0x7 << 76 | 0x2 << 62


def new_id() -> str:
    """An id grants nothing, so it need only be unique. The 12 bits after the version refine the time."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    return _format(milliseconds << 80 | nanoseconds * 4096 // 1_000_000 << 64 | getrandbits(62))


def first_id_at(timestamp: float) -> str:
    return _format(int(timestamp * 1000) << 80)


def _format(bits: int) -> str:
    digits = f"{bits | _VERSION_AND_VARIANT:032x}"
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
