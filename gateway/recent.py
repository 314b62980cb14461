"""A memory of recent results, bounded in bytes."""

_ENTRY_BYTES = 160


class Recent[K, V]:
    """Forgets a generation at a time. Threads may share it: a race only loses an entry."""

    def __init__(self, generation_bytes: int = 16 * 1024**2) -> None:
        self._generation_bytes = generation_bytes
        self._young: dict[K, V] = {}
        self._old: dict[K, V] = {}
        self._size = 0

    def get(self, key: K) -> V | None:
        value = self._young.get(key)
        return self._old.get(key) if value is None else value

    def put(self, key: K, value: V, size: int = 0) -> None:
        if self._size > self._generation_bytes:
            self._old, self._young, self._size = self._young, {}, 0
        self._young[key] = value
        self._size += size + _ENTRY_BYTES
