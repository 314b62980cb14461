"""Single values as people write them, each read into its one stored form. Errors never quote the value."""

import math
import re
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any

from django.utils.dateparse import parse_datetime
from msgspec import inspect

from tenants.actions.editing import suggestion
from tenants.policies.base import Label, Pattern
from tenants.policies.shapes import choices_of

FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NUMBER = re.compile(r"[-+]?([0-9]+(_[0-9]{3})*(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_MAX_DIGITS = 400
_EXACT = Context(prec=_MAX_DIGITS)
# PostgreSQL's JSON holds neither.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_FORMS = {
    getattr(inspect.type_info(Pattern), "pattern", None): "Use visible ASCII characters with no spaces.",
    getattr(inspect.type_info(Label), "pattern", None): (
        "Use letters and digits, with single hyphens, dots, colons or underscores between them."
    ),
}


class Wrong(Exception):
    """Its text is a sentence that says what to write."""


class Written(str):
    """Text from YAML or a form, whose field decides whether it is a number, a flag or a word."""

    __slots__ = ()


class Bare(Written):
    """Written without quotes."""

    __slots__ = ()


def read_text(value: Any, rules: inspect.StrType | None = None) -> str:
    if not isinstance(value, str):
        raise Wrong("Use a single string.")
    if _UNSTORABLE.search(value):
        raise Wrong("Use no control characters.")
    if rules:
        if len(value) < (rules.min_length or 0):
            raise Wrong(f"Use at least {rules.min_length} characters." if value else "This cannot be empty.")
        if rules.max_length is not None and len(value) > rules.max_length:
            raise Wrong(f"Use at most {rules.max_length:,} characters.")
        if rules.pattern and not re.search(rules.pattern, value):
            raise Wrong(_FORMS.get(rules.pattern, f"This must match {rules.pattern}."))
    return str(value)


def read_choice(value: Any, literal: inspect.LiteralType) -> Any:
    choices = choices_of(literal)
    if value in choices:
        return literal.values[choices.index(value)]
    if type(value) is int and value in literal.values:
        return value
    word = value[:100].lower() if isinstance(value, str) else ""
    raise Wrong(f"This is not a choice. {suggestion(word, choices)}")


def read_flag(value: Any) -> bool:
    if isinstance(value, Written) and value.lower() in FLAGS:
        return FLAGS[value.lower()]
    if not isinstance(value, bool):
        raise Wrong("Use true or false.")
    return value


def read_amount(value: Any) -> Decimal:
    number = _number(value)
    if number is None:
        raise Wrong("Use a number, with a point for decimals and no currency, such as 0.15.")
    return number


def read_number(value: Any, rules: inspect.IntType | inspect.FloatType) -> int | float:
    whole = isinstance(rules, inspect.IntType)
    number = None if type(value) is str else _number(value)
    if number is None or (whole and number != int(number)):
        raise Wrong("Use a whole number, with no commas or unit." if whole else "Use a number, with no unit.")
    result = int(number) if whole else float(number)
    if rules.ge is not None and result < rules.ge:
        raise Wrong(f"Use {rules.ge:,} or more.")
    if rules.gt is not None and result <= rules.gt:
        raise Wrong(f"Use more than {rules.gt:,}.")
    if rules.le is not None and result > rules.le:
        raise Wrong(f"Use {rules.le:,} or less.")
    if rules.lt is not None and result >= rules.lt:
        raise Wrong(f"Use less than {rules.lt:,}.")
    return result


def read_moment(value: Any) -> datetime:
    """A time with no zone is in UTC, as in YAML, and a date alone is the start of that day."""
    try:
        if isinstance(value, str) and re.match(r"[0-9]{4}-[0-9]", value) and len(value) < 64:
            text = re.sub(r"\s*(UTC|GMT|Z)$", "Z", value.strip().upper())
            # YAML lets an offset have one digit.
            value = parse_datetime(re.sub(r"(:[0-9.]+ ?[-+])([0-9](:[0-9]{2})?)$", r"\g<1>0\2", text))
        if isinstance(value, datetime):
            return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        pass
    raise Wrong("Use a date or a time that exists, such as 2030-01-31 or 2030-01-31T17:00:00Z.")


def read_json_scalar(value: Any) -> Any:
    """Where no field gives a type, as inside a JSON Schema, YAML 1.2 does."""
    if isinstance(value, Bare) and value.lower() in ("true", "false"):
        return read_flag(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str) and not (isinstance(value, Bare) and NUMBER.fullmatch(value)):
        return read_text(value)
    number = _number(value)
    if number is None:
        raise Wrong("This is not a number that JSON can carry.")
    # Whole numbers are integers, since PostgreSQL gives 1e30 back as one.
    return round(number) if float(number).is_integer() else float(number)


def _number(value: Any) -> Decimal | None:
    """With no exponent and no zero to spare, so that 25, 25.0 and 2.5e1 are stored alike."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        return None
    text = str(Decimal(value) if isinstance(value, int) else value).strip()
    if len(text) > _MAX_DIGITS or not NUMBER.fullmatch(text):
        return None
    number = Decimal(text)
    if not number:
        return Decimal(0)
    return Decimal(f"{number.normalize(_EXACT):f}") if 0 < abs(float(number)) < math.inf else None
