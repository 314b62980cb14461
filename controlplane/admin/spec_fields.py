"""Form fields for a spec. They only carry what was typed: the action reads and checks it."""

from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.utils.html import escape
from msgspec import inspect
from unfold import widgets

from controlplane.dashboard.spec_forms import texts
from tenants.config_file.exporting import as_yaml
from tenants.policies.base import Spec
from tenants.policies.reading import InvalidSpec
from tenants.policies.scalars import Written
from tenants.policies.shapes import SEQUENCES, Field, Shape, choices_of, fields_of, shape_of

_EMPTY_LIST = "[]"
_SCALARS = (inspect.StrType, inspect.IntType, inspect.FloatType, inspect.DecimalType, inspect.DateTimeType)


class Scalar(forms.CharField):
    """Text even for money, which a browser's number input would round."""

    widget: forms.Widget = widgets.UnfoldAdminTextInputWidget()

    def prepare_value(self, value: Any) -> Any:
        return texts.spelled(value)

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        return Written(text) if text else None


class Prose(Scalar):
    """A one-line input would drop the line breaks of a text that came from a file."""

    widget = widgets.UnfoldAdminTextareaWidget(attrs={"rows": 3})

    def to_python(self, value: Any) -> Any:
        return Written(value.replace("\r\n", "\n")) if value and value.strip() else None


class Lines(forms.CharField):
    """A list, with one item a line."""

    widget = widgets.UnfoldAdminTextareaWidget(attrs={"rows": 3})

    def __init__(self, *, empty_is_a_choice: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self._empty = _EMPTY_LIST if empty_is_a_choice else ""

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(map(str, value)) or self._empty if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        if text == _EMPTY_LIST:
            return []
        texts.refuse_list_marks(text or "")
        return [Written(line.strip()) for line in text.splitlines() if line.strip()] if text else None


class Box(forms.CharField):
    """A nested value, as YAML or JSON."""

    widget = widgets.UnfoldAdminTextareaWidget(
        attrs={"rows": 5, "spellcheck": "false", "style": "font-family: monospace"}
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(strip=False, **options)

    def prepare_value(self, value: Any) -> Any:
        return as_yaml(value) if isinstance(value, list | dict) else value

    def to_python(self, value: Any) -> Any:
        return texts.read_yaml(value or "")


def form_fields(spec: type[Spec]) -> dict[str, forms.Field]:
    return {name: _form_field(name, field) for name, field in fields_of(spec).items()}


def by_form_field(error: InvalidSpec) -> ValidationError:
    """A mistake inside a box shows at the box, and says where in it."""
    errors: dict[str, Any] = {}
    for mistake in error.mistakes:
        field, *inside = mistake.path or (NON_FIELD_ERRORS,)
        errors.setdefault(str(field), []).append(texts.placed(mistake.message, inside))
    return ValidationError(errors)


def _form_field(name: str, field: Field) -> forms.Field:
    wanted = field.shape.type
    item = shape_of(wanted.item_type).type if isinstance(wanted, SEQUENCES) else None

    def options(hint: str = "") -> dict[str, Any]:
        return {
            "label": texts.label_of(name),
            "help_text": escape(f"{'Required. ' * field.required}{field.shape.description} {hint}".strip()),
            "initial": field.default if field.default not in ([], {}) else None,
            # What is missing is the action's to say, since an empty list may be an answer.
            "required": False,
        }

    if isinstance(wanted, inspect.BoolType):
        return forms.BooleanField(widget=widgets.UnfoldBooleanSwitchWidget, **options())
    if isinstance(wanted, inspect.LiteralType):
        choices = _pairs([""] * (field.default is None) + choices_of(wanted))
        widget = widgets.UnfoldAdminSelectWidget
        return forms.TypedChoiceField(choices=choices, empty_value=None, widget=widget, **options())
    if isinstance(wanted, inspect.StrType) and not wanted.pattern:
        return Prose(**options())
    if isinstance(wanted, _SCALARS):
        is_time = isinstance(wanted, inspect.DateTimeType)
        return Scalar(**options("In UTC, such as 2030-01-31 17:00." if is_time else ""))
    if isinstance(item, inspect.LiteralType):
        return forms.TypedMultipleChoiceField(
            choices=_pairs(choices_of(item)),
            empty_value=None if field.shape.nullable else [],
            widget=widgets.UnfoldAdminCheckboxSelectMultipleWidget,
            **options(),
        )
    # Free text may hold line breaks, so a list of it takes a box.
    if isinstance(item, inspect.IntType) or (isinstance(item, inspect.StrType) and item.pattern):
        hint = "One a line." + (f" Write {_EMPTY_LIST} for none at all." if field.default != [] else "")
        return Lines(empty_is_a_choice=field.default != [], **options(hint))
    return Box(**options(f"YAML or JSON, in the form {_outline(field.shape)}"))


def _pairs(choices: list[str]) -> list[tuple[str, str]]:
    return [(choice, choice) for choice in choices]


def _outline(shape: Shape) -> str:
    """Such as [{holder: …, max_usd: …}]."""
    wanted = shape.type
    if isinstance(wanted, SEQUENCES):
        return f"[{_outline(shape_of(wanted.item_type))}]"
    if isinstance(wanted, inspect.DictType):
        return f"{{name: {_outline(shape_of(wanted.value_type))}}}"
    if isinstance(wanted, inspect.StructType):
        pairs = (f"{name}: {_outline(field.shape)}" for name, field in fields_of(wanted.cls).items())
        return f"{{{', '.join(pairs)}}}"
    return "…"
