"""The base of the dashboard's forms, and fields that several of them use."""

import json
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.datastructures import MultiValueDict


class Form(forms.Form):
    """Checks only the shape of what was typed. The action that it is saved through checks the rest."""

    def show(self, error: ValidationError) -> None:
        """Put an action's error beside the field that it names, or else above the form."""
        for name, errors in error.update_error_dict({}).items():
            self.add_error(self.field_for(name), errors)

    def field_for(self, name: str) -> str | None:
        return name if name in self.fields else None


class Lines(forms.CharField):
    """A list of texts, one on each line."""

    widget = forms.Textarea(attrs={"rows": 3, "spellcheck": "false", "class": "mono"})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list | tuple) else value

    def clean(self, value: Any) -> list[str]:
        return [line.strip() for line in super().clean(value).split("\n") if line.strip()]


def values_of(data: Mapping[str, Any], name: str) -> list[str]:
    """All that a form sent under one name."""
    return list(forms.SelectMultiple().value_from_datadict(data, MultiValueDict(), name) or ())


class RowsInput(forms.Widget):
    template_name = "dashboard/widgets/rows.html"
    use_fieldset = True

    def __init__(self, columns: Mapping[str, forms.Field], noun: str, is_ordered: bool) -> None:
        super().__init__()
        self.columns, self.noun, self.is_ordered = columns, noun, is_ordered

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> list[tuple[str, ...]]:
        rows = zip_longest(*(values_of(data, f"{name}_{column}") for column in self.columns), fillvalue="")
        return [row for row in rows if any(cell.strip() for cell in row)]

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        def cells(row: tuple[str, ...]) -> list[str]:
            return [
                field.widget.render(f"{name}_{column}", cell, {"aria-label": str(field.label)})
                for (column, field), cell in zip(self.columns.items(), row, strict=True)
            ]

        blank = ("",) * len(self.columns)
        return {"input": self, "name": name, "rows": map(cells, value or [blank]), "blank": cells(blank)}


class Rows(forms.Field):
    """A list of tuples, in rows that can be added, removed and perhaps moved. Blank rows are left out."""

    def __init__(
        self, columns: Mapping[str, forms.Field], noun: str, *, is_ordered: bool = False, **options: Any
    ) -> None:
        super().__init__(widget=RowsInput(columns, noun, is_ordered), required=False, **options)
        self.columns, self.noun = columns, noun

    def clean(self, value: list[tuple[str, ...]]) -> list[tuple[Any, ...]]:
        return [
            tuple(self._cell(number, *pair) for pair in zip(self.columns.values(), row, strict=True))
            for number, row in enumerate(value, 1)
        ]

    def _cell(self, number: int, field: forms.Field, text: str) -> Any:
        try:
            return field.clean(text)
        except ValidationError as error:
            place = f"{self.noun.capitalize()} {number}, {str(field.label).lower()}"
            raise ValidationError(f"{place}: {error.messages[0]}") from None


def shown_when(**conditions: str) -> dict[str, str]:
    """A widget's attribute: its field shows only while each named field has one of these words as value."""
    return {"data-shown-when": json.dumps({name: words.split() for name, words in conditions.items()})}


class NamedForm(Form):
    """For an object that is addressed by its name, which therefore never changes."""

    name = forms.CharField(max_length=64)

    def __init__(self, data: Mapping[str, Any] | None, initial: dict[str, Any], *, is_new: bool) -> None:
        super().__init__(data, initial=initial)
        self.fields["name"].disabled = not is_new
        if not is_new:
            self.fields["name"].help_text = "A name cannot change."
        for name, field in self.fields.items():
            # A file can store a text with spaces around it, which saving another field must not trim.
            if data and type(field) is forms.CharField and data.get(name) == initial.get(name):
                field.strip = False
