class BenchError(Exception):
    """A figure cannot be measured honestly, and the message says why."""
