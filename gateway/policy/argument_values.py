"""Reads one of a tool's arguments by its dotted path. None for what a tool might read as something else."""

import re
from decimal import Decimal
from typing import Any

from tenants.policies.limits import MAX_AMOUNT

_PLAIN_NUMBER = re.compile(r"[0-9]{1,30}(\.[0-9]{1,30})?")


def amount_at(arguments: Any, path: str) -> Decimal | None:
    value = _value_at(arguments, path)
    if type(value) is str and _PLAIN_NUMBER.fullmatch(value):
        value = Decimal(value)
    if type(value) not in (int, float, Decimal) or not 0 <= value <= MAX_AMOUNT**2:
        return None
    return Decimal(str(value))


def word_at(arguments: Any, path: str) -> str | None:
    """A string, or the JSON spelling of a flag or a whole number."""
    value = _value_at(arguments, path)
    if type(value) in (bool, int):
        return str(value).lower()
    return value if type(value) is str else None


def _value_at(arguments: Any, path: str) -> Any:
    value = arguments
    for name in path.split("."):
        # Some tools' parsers ignore the case of a key.
        if not isinstance(value, dict) or list(map(str.casefold, value)).count(name.casefold()) > 1:
            return None
        value = value.get(name)
    return value
