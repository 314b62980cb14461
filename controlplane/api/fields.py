"""Serializer parts that refuse what DRF's own would coerce or ignore."""

from decimal import Decimal
from itertools import islice
from typing import Any

from rest_framework import serializers

from tenants.actions.editing import suggestion
from tenants.models import MAX_PRICE

MAX_UNKNOWN_REPORTED = 10
AMOUNT_SCHEMA = {"oneOf": [{"type": "number"}, {"type": "string", "format": "decimal"}]}


class Text(serializers.CharField):
    def __init__(self, *, max_length: int = 8192, **options: Any) -> None:
        super().__init__(max_length=max_length, **options)

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            raise serializers.ValidationError("Use a string.")
        return super().to_internal_value(data)


class Flag(serializers.BooleanField):
    def to_internal_value(self, data: Any) -> bool:
        if not isinstance(data, bool):
            raise serializers.ValidationError("Use true or false.")
        return data


class WholeNumber(serializers.IntegerField):
    def to_internal_value(self, data: Any) -> int:
        if type(data) is not int:
            raise serializers.ValidationError("Use a whole number.")
        return super().to_internal_value(data)


class OneOf(serializers.ChoiceField):
    def to_internal_value(self, data: Any) -> str:
        choices = [str(choice) for choice in self.choices]
        if data not in choices:
            raise serializers.ValidationError(f"This is not a choice. {suggestion(str(data)[:100], choices)}")
        return str(data)


class Dollars(serializers.DecimalField):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_digits=14, decimal_places=9, min_value=0, max_value=MAX_PRICE, **options)


def exact_numbers(value: Any) -> Any:
    """Amounts become JSON numbers, or strings where a double would lose a digit."""
    if isinstance(value, dict):
        return {key: exact_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(exact_numbers, value))
    if not isinstance(value, Decimal):
        return value
    if value == int(value):
        return int(value)
    return float(value) if Decimal(str(float(value))) == value else f"{value:f}"


# Unknown fields are refused by name. Read-only ones are ignored, so what was read can be sent back.
# A docstring would become every resource's description in the schema.
class StrictSerializer(serializers.Serializer[Any]):
    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict):
            unknown = islice((name for name in data if name not in self.fields), MAX_UNKNOWN_REPORTED)
            if errors := {name[:100]: [self.explain_unknown(name[:100])] for name in unknown}:
                raise serializers.ValidationError(errors)
        return super().to_internal_value(data)

    def explain_unknown(self, name: str) -> str:
        return f"There is no such field. {suggestion(name, self.writable_names())}"

    def writable_names(self) -> list[str]:
        return [name for name, field in self.fields.items() if not field.read_only]
