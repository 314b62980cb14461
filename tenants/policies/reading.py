"""Reads a spec from what a person sent, be it YAML, JSON or a form, and says in plain words what is wrong."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from msgspec import inspect

from tenants.actions.editing import suggestion
from tenants.policies import scalars
from tenants.policies.base import Objection, Spec
from tenants.policies.scalars import Wrong
from tenants.policies.shapes import SEQUENCES, Shape, fields_of, shape_of

MAX_MISTAKES = 20
# Leaves room for the levels above a policy, so that whatever is stored can be exported and applied.
MAX_DEPTH = 28

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Mistake:
    path: Path
    message: str
    # Where the path ends in a key that does not belong, the keys that do.
    known_keys: Sequence[str] | None = None
    # A finer place than `path`, for a form.
    field: Path = ()


class InvalidSpec(ValidationError):
    """Keyed by dotted path, such as overrides.0.holder."""

    def __init__(self, mistakes: Sequence[Mistake]) -> None:
        self.mistakes = mistakes
        by_field: dict[str, Any] = {}
        for mistake in mistakes:
            field = ".".join(str(step)[:100] for step in mistake.path) or NON_FIELD_ERRORS
            by_field.setdefault(field, []).append(mistake.message)
        super().__init__(by_field)


def read_written[S: Spec](spec: type[S], fields: Mapping[str, Any], *, beside: Sequence[str] = ()) -> S:
    """Raises InvalidSpec. `beside` are the other fields that a misspelt one may have meant."""
    reader = _Reader()
    read: S = reader.spec(spec, dict(fields), (), beside)
    if reader.mistakes:
        raise InvalidSpec(reader.mistakes)
    return read


class _Reader:
    """A reading that fails notes the mistake and returns None, so that one pass finds many."""

    def __init__(self) -> None:
        self.mistakes: list[Mistake] = []

    def spec(self, spec: type[Spec], given: Any, path: Path, beside: Sequence[str] = ()) -> Any:
        fields, mistakes_before = fields_of(spec), len(self.mistakes)
        if not isinstance(given, dict):
            raise Wrong(f"Expected keys and values, such as {{{next(iter(fields))}: …}}.")
        known, hints = [*fields, *beside], ""
        for key in given:
            if key not in fields:
                hint = suggestion(key[:100].lower(), known)
                hints += hint
                self._note(Mistake((*path, key), f"There is no such field. {hint}", known))
        values = {}
        for name, field in fields.items():
            if given.get(name) is not None:
                values[name] = self._value(field.shape, given[name], (*path, name))
            elif name in given and field.shape.nullable:
                values[name] = None
            # A misspelt key is one mistake, not two.
            elif field.required and f'Did you mean "{name}"' not in hints:
                self._note(Mistake((*path, name), f"This is required. {field.shape.description}".strip()))
        if len(self.mistakes) == mistakes_before:
            try:
                return msgspec.convert(values, spec)
            except msgspec.ValidationError as error:
                mistake, cause = _own_objection(str(error), values, path), error.__cause__
                self._note(
                    replace(mistake, field=(*path, *cause.at)) if isinstance(cause, Objection) else mistake
                )
        return None

    def _value(self, shape: Shape, value: Any, path: Path) -> Any:
        try:
            if len(path) > MAX_DEPTH:
                raise Wrong(f"This is nested more than {MAX_DEPTH} levels deep.")
            return None if value is None and shape.nullable else self._typed(shape.type, value, path)
        except Wrong as wrong:
            self._note(Mistake(path, str(wrong)))
            return None

    def _typed(self, wanted: inspect.Type, value: Any, path: Path) -> Any:
        match wanted:
            case inspect.StructType():
                assert issubclass(wanted.cls, Spec)
                return self.spec(wanted.cls, value, path)
            case inspect.DictType():
                return self._mapping(wanted, value, path)
            case inspect.StrType():
                return scalars.read_text(value, wanted)
            case inspect.LiteralType():
                return scalars.read_choice(value, wanted)
            case inspect.BoolType():
                return scalars.read_flag(value)
            case inspect.IntType() | inspect.FloatType():
                return scalars.read_number(value, wanted)
            case inspect.DecimalType():
                return scalars.read_amount(value)
            case inspect.DateTimeType():
                return scalars.read_moment(value)
        if isinstance(wanted, SEQUENCES):
            return self._sequence(wanted, value, path)
        if isinstance(value, dict):
            return self._mapping(inspect.DictType(inspect.StrType(), inspect.AnyType()), value, path)
        if isinstance(value, list | tuple):
            return self._sequence(inspect.ListType(inspect.AnyType()), value, path)
        return scalars.read_json_scalar(value)

    def _sequence(self, wanted: inspect.CollectionType, items: Any, path: Path) -> list[Any]:
        if not isinstance(items, list | tuple):
            raise Wrong("Expected a list. Put the items in [brackets].")
        _check_length(wanted, len(items))
        shape = shape_of(wanted.item_type)
        read = [self._value(shape, item, (*path, index)) for index, item in enumerate(items)]
        if isinstance(shape.type, inspect.LiteralType):
            # In one order, since a form's checkboxes cannot keep another.
            return [choice for choice in shape.type.values if choice in read]
        return read

    def _mapping(self, wanted: inspect.DictType, pairs: Any, path: Path) -> dict[Any, Any]:
        if not isinstance(pairs, dict):
            raise Wrong("Expected keys and values, such as {name: …}.")
        _check_length(wanted, len(pairs))
        keys, items = shape_of(wanted.key_type), shape_of(wanted.value_type)
        return {
            self._value(keys, key, (*path, key)): self._value(items, item, (*path, key))
            for key, item in pairs.items()
        }

    def _note(self, mistake: Mistake) -> None:
        self.mistakes.append(mistake)
        if len(self.mistakes) >= MAX_MISTAKES:
            raise InvalidSpec(self.mistakes)


def _check_length(wanted: inspect.CollectionType | inspect.DictType, length: int) -> None:
    if length < (wanted.min_length or 0):
        raise Wrong(f"Give at least {wanted.min_length}.")
    if wanted.max_length is not None and length > wanted.max_length:
        raise Wrong(f"Give at most {wanted.max_length:,}.")


def _own_objection(text: str, values: Mapping[str, Any], path: Path) -> Mistake:
    """What a spec's own check said, as a sentence, at the field that it starts with if there is one."""
    subject = re.findall(r"\w*", text)[0]
    text = text if text.endswith((".", "?")) else f"{text}."
    if subject in values:
        return Mistake((*path, subject), text)
    return Mistake(path, text if "_" in subject else text[0].upper() + text[1:])
