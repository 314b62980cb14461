"""Writes ZIP records (PKWARE's APPNOTE, section 4.3).

`zipfile` holds every entry in memory until the end, and cannot go on in another process. Here all
that an unfinished file needs is a few numbers. Sizes and offsets must stay under 4 GiB.
"""

import struct
import zlib
from datetime import datetime

import msgspec

_VERSION, _ZIP64_VERSION = 20, 45
_SIZES_FOLLOW_DATA = 0x08
_LAST_BLOCK = b"\x03\x00"
_MAX_PLAIN_COUNT = 0xFFFF


class Member(msgspec.Struct):
    """One file: `header`, then `pack` for each piece, then `trailer`."""

    name: str
    modified: datetime
    crc: int = 0
    size: int = 0
    packed_size: int = 0

    def header(self) -> bytes:
        return b"PK\3\4" + self._fields() + self.name.encode()

    def pack(self, data: bytes) -> bytes:
        # Each piece is compressed alone and ends on a byte, so that pieces join into one stream.
        packer = zlib.compressobj(wbits=-15)
        packed = packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)
        self.crc = zlib.crc32(data, self.crc)
        self.size += len(data)
        self.packed_size += len(packed)
        return packed

    def trailer(self) -> bytes:
        self.packed_size += len(_LAST_BLOCK)
        return _LAST_BLOCK + struct.pack("<4s3L", b"PK\7\x08", self.crc, self.packed_size, self.size)

    def listing(self, offset: int) -> bytes:
        """Its record in the central directory. `offset` is where its header is."""
        place = struct.pack("<3H2L", 0, 0, 0, 0, offset)
        return struct.pack("<4sH", b"PK\1\2", _VERSION) + self._fields() + place + self.name.encode()

    def _fields(self) -> bytes:
        at = self.modified
        time = at.hour << 11 | at.minute << 5 | at.second // 2
        day = (at.year - 1980) << 9 | at.month << 5 | at.day
        method = (_VERSION, _SIZES_FOLLOW_DATA, zlib.DEFLATED)
        sizes = (self.crc, self.packed_size, self.size)
        return struct.pack("<5H3L2H", *method, time, day, *sizes, len(self.name.encode()), 0)


def ending(count: int, size: int, offset: int) -> bytes:
    """What follows a central directory of `count` records and `size` bytes, which starts at `offset`."""
    shown = min(count, _MAX_PLAIN_COUNT)
    end = struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, shown, shown, size, offset, 0)
    if count < _MAX_PLAIN_COUNT:
        return end
    versions = (_ZIP64_VERSION, _ZIP64_VERSION)
    wide = struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, *versions, 0, 0, count, count, size, offset)
    return wide + struct.pack("<4sLQL", b"PK\6\7", 0, offset + size, 1) + end
