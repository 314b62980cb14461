"""Limits on model calls, set above what real clients and providers send."""

MAX_MESSAGES = 20_000
MAX_MODEL_NAME = 256
MAX_CHOICES = 128
MAX_TOKENS = 1_000_000_000

MAX_REPLY_BYTES = 32 * 1024**2
MAX_REPLY_VALUES = 4_000_000
MAX_REPLY_NESTING = 100
MAX_ERROR_BYTES = 1024**2
# A stream repeats its envelope for every token, so its frames weigh far more than its reply.
MAX_STREAM_BYTES = 1024**3
MAX_STREAM_FRAMES = 5_000_000
MAX_TOOL_CALLS = 1024
MAX_STREAMED_TEXTS = 1024
