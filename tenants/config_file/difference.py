"""Changes as lines for people to read. Change rows hold no secret, so these cannot either."""

from collections.abc import Iterator
from typing import Any

from tenants.models import Change

_SIGNS = {"added": "+", "changed": "~", "removed": "-"}
# The heading gives the name, and a line of its own says when the key changed.
_UNLISTED_FIELDS = {"name", "has_api_key"}


def describe_change(change: Change) -> Iterator[str]:
    yield f"{_SIGNS[change.verb]} {change.kind} {change.name}"
    for field, value in (change.after or {}).items():
        if field in _UNLISTED_FIELDS:
            continue
        if change.before is None:
            if value:
                yield f"    {field}: {_show(value)}"
        elif change.before[field] != value:
            yield f"    {field}: {_show(change.before[field])} -> {_show(value)}"
    if change.secret_changed:
        had_key = change.before and change.before["has_api_key"]
        yield f"    key: {'replaced' if had_key else 'stored'} (not shown)"


def _show(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not value:
        return "(none)"
    if isinstance(value, list):
        return f"[{', '.join(map(_show, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_show(item)}" for key, item in value.items() if item) + "}"
    return str(value)
