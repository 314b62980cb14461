"""A change as fields that people can read, each before and after. Templates load it as `changed_fields`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from django import template

from tenants.actions.editing import as_json
from tenants.config_file.difference import show_value
from tenants.models import Change, Policy

BRIEF_FIELDS = BRIEF_LINES = 8
BRIEF_CHARACTERS = 200

register = template.Library()


class Line(NamedTuple):
    text: str
    # False for a list's item that both sides have.
    differs: bool


class ChangedField(NamedTuple):
    name: str
    before: list[Line]
    after: list[Line]


class Difference(NamedTuple):
    fields: list[ChangedField]
    is_whole: bool = True


@register.filter
def difference(change: Change) -> Difference:
    return Difference(list(_fields(change)))


@register.filter
def brief_difference(change: Change) -> Difference:
    fields = list(_fields(change))
    brief = [ChangedField(name, _brief(old), _brief(new)) for name, old, new in fields[:BRIEF_FIELDS]]
    return Difference(brief, brief == fields)


def _fields(change: Change) -> Iterator[ChangedField]:
    before, after = (dict(_leaves(side or {})) for side in (change.before, change.after))
    # PostgreSQL does not keep the order of an object's keys.
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        is_told_elsewhere = (name == "name" and change.name in (old, new)) or (
            name == "has_api_key" and change.secret_changed
        )
        if not is_told_elsewhere and _says_something(change, name, old, new):
            yield ChangedField(name, _lines(old, new), _lines(new, old))
    if change.secret_changed:
        yield _secret(before, after)


def _says_something(change: Change, name: str, old: Any, new: Any) -> bool:
    # In a policy's spec an empty list does: `allow: []` allows nothing.
    unset: tuple[Any, ...] = (
        (None, "") if change.kind == Policy.noun and name != "agents" else (None, "", [], {})
    )
    return as_json(old) != as_json(new) and not (old in unset and new in unset)


def _secret(before: Mapping[str, Any], after: Mapping[str, Any]) -> ChangedField:
    had, has = (bool(side.get("has_api_key", side)) for side in (before, after))
    old, new = (
        Line("stored, never shown", True),
        Line(f"{'replaced' if had else 'stored'}, never shown", True),
    )
    return ChangedField("secret", [old] if had else [], [new] if has else [])


def _leaves(fields: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{path}{name}.")
        else:
            yield path + name, value


def _lines(value: Any, other: Any) -> list[Line]:
    if value is None or value == "":
        return []
    if not isinstance(value, list):
        return [Line(show_value(value), True)]
    others = set(map(as_json, other)) if isinstance(other, list) else set()
    # Where only the order differs, all of it does.
    shared = set() if others == set(map(as_json, value)) else others
    return [Line(show_value(item), as_json(item) not in shared) for item in value] or [Line("(empty)", True)]


def _brief(lines: list[Line]) -> list[Line]:
    if len(lines) > BRIEF_LINES:
        lines = [*[line for line in lines if line.differs][:BRIEF_LINES], Line("…", False)]
    return [
        Line(text if len(text) <= BRIEF_CHARACTERS else f"{text[:BRIEF_CHARACTERS]}…", differs)
        for text, differs in lines
    ]
