"""The base of the dashboard's forms, and fields that several of them use."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError


class Form(forms.Form):
    """Checks only the shape of what was typed. The action that it is saved through checks the rest."""

    def show(self, error: ValidationError) -> None:
        """Put an action's error beside the field that it names, or else above the form."""
        for name, errors in error.update_error_dict({}).items():
            self.add_error(name if name in self.fields else None, errors)


class Lines(forms.CharField):
    """A list of texts, one on each line."""

    widget = forms.Textarea(attrs={"rows": 3, "spellcheck": "false", "class": "mono"})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list | tuple) else value

    def clean(self, value: Any) -> list[str]:
        return [line.strip() for line in super().clean(value).split("\n") if line.strip()]
