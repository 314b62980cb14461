"""How a spec's values are written in a form, the dashboard's or the admin's."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError

from tenants.config_file import yaml_tree
from tenants.config_file.findings import InvalidConfig
from tenants.config_file.values import written

LIST_MARKS = re.compile(r"""^[ \t]*["'\[]|,""", re.MULTILINE)


def label_of(name: str) -> str:
    label = name.replace("_", " ").capitalize()
    return re.sub(r"\b(usd|url|id)\b", lambda word: word[0].upper(), label)


def spelled(value: Any) -> Any:
    """Times and money as people write them."""
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix("+00:00")
    return f"{value:f}" if isinstance(value, Decimal) else value


def refuse_list_marks(text: str) -> None:
    # As part of a pattern they would be saved, and a denial would match nothing.
    if LIST_MARKS.search(text):
        raise ValidationError("Write one item a line, with no brackets, quotes or commas.")


def read_yaml(text: str) -> Any:
    try:
        return written(yaml_tree.parse(text.encode()))
    except InvalidConfig as error:
        (mistake,) = error.mistakes
        raise ValidationError(f"Line {mistake.place.line}: {mistake.message}") from None


def placed(message: str, inside: Sequence[str | int]) -> str:
    """A mistake inside a box says where in it."""
    where = ", ".join(f"item {step + 1}" if isinstance(step, int) else step[:100] for step in inside)
    return f"At {where}: {message}" if where else message
