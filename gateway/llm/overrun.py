"""Keeps a stream within its hold: raises the hold as the stream grows, or ends the stream."""

import sys

from gateway.ledgers.holds import Hold
from gateway.llm import estimates
from gateway.llm.codec import StreamReader


async def meter_stream(hold: Hold, reader: StreamReader) -> int:
    """Returns the size that the stream can reach before it could be past its hold."""
    if not hold.binds:
        return sys.maxsize
    # Adding the reply up is spared while the stream is plainly too small.
    if reader.size <= (plainly_within := hold.output_tokens * estimates.MOST_CHARACTERS_PER_TOKEN):
        return plainly_within
    seen = estimates.least_output(reader.reply(), reader.output_frames)
    if seen > hold.output_tokens:
        await hold.extend(seen)
    return reader.size + (hold.output_tokens - seen) * estimates.MOST_CHARACTERS_PER_TOKEN
