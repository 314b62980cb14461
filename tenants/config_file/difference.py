"""Changes as lines for people to read. Change rows hold no secret, so these cannot either."""

import json
from collections.abc import Iterator
from typing import Any

from tenants.actions.backends import SETTINGS
from tenants.config_file.findings import printable
from tenants.models import Change, Policy
from tenants.webhooks import Webhook

_SIGNS = {"added": "+", "changed": "~", "removed": "-"}
# The heading gives the name, and a line of its own says when the key changed.
_UNLISTED_FIELDS = {"name", "has_api_key"}
_SHORT_LIST = 5


def describe_change(change: Change) -> Iterator[str]:
    yield f"{_SIGNS[change.verb]} {change.kind} {change.name}"
    if change.after is not None:
        for line in _field_lines(change):
            yield f"    {printable(line)}"
    if change.secret_changed and change.kind == Webhook.noun:
        yield f"    URL or secret: {'replaced' if change.before else 'stored'} (not shown)"
    elif change.secret_changed:
        had_key = change.before and change.before["has_api_key"]
        yield f"    key: {'replaced' if had_key else 'stored'} (not shown)"


def _field_lines(change: Change) -> Iterator[str]:
    before, after = _set_fields(change.kind, change.before), _set_fields(change.kind, change.after)
    for field in (*after, *sorted(before.keys() - after.keys())):
        # A spec leaves out the fields that have their default.
        absent = "(default)" if change.kind == Policy.noun or field in SETTINGS else "(none)"
        old, new = before.get(field), after.get(field)
        if change.before is None:
            if new is not False or change.kind in (Policy.noun, Webhook.noun):
                yield f"{field}: {show_value(new)}"
        elif _exact(old) == _exact(new):
            continue
        elif lines := _item_lines(field, old, new):
            yield from lines
        else:
            yield f"{field}: " + " -> ".join(
                absent if value is None else show_value(value) for value in (old, new)
            )


def _set_fields(kind: str, description: dict[str, Any] | None) -> dict[str, Any]:
    """Those that say something. In a policy's spec an empty list does: `allow: []` allows nothing."""
    return {
        field: value
        for field, value in (description or {}).items()
        if field not in _UNLISTED_FIELDS
        and (value not in (None, "", []) or (kind == Policy.noun and field != "agents"))
    }


def _item_lines(field: str, old: Any, new: Any) -> list[str]:
    """For a long list, only the items that went and came."""
    if not (isinstance(old, list) and isinstance(new, list) and max(len(old), len(new)) > _SHORT_LIST):
        return []
    olds, news = ({_exact(item): item for item in items} for items in (old, new))
    return [
        *(f"{field}: - {show_value(item)}" for key, item in olds.items() if key not in news),
        *(f"{field}: + {show_value(item)}" for key, item in news.items() if key not in olds),
    ]


def _exact(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def show_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(show_value, value))}]"
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{key}: {show_value(item)}" for key, item in value.items() if item != "") + "}"
        )
    return value if isinstance(value, str) else json.dumps(value)
