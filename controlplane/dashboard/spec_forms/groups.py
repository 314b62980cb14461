"""The controls that hold others: a spec's fields, and the rows of a list or a mapping."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from msgspec import inspect

from controlplane.dashboard.spec_forms import texts
from controlplane.dashboard.spec_forms.inputs import Box, Choice, Control, Flag, Lines, Posted, Text, Ticks
from tenants.policies.base import Spec
from tenants.policies.looks import Look
from tenants.policies.reading import Path
from tenants.policies.scalars import Wrong, read_text
from tenants.policies.shapes import SEQUENCES, Field, Shape, fields_of, given_fields, shape_of

# Django takes 1,000 inputs in a request. A list that needs more than its share is shown as YAML.
MAX_CONTROLS = 180

_SCALARS = (inspect.StrType, inspect.IntType, inspect.FloatType, inspect.DecimalType, inspect.DateTimeType)
_KEY, _VALUE = "_key", "_value"
_ROW_MARK = re.compile(r"[a-z0-9]{1,20}")


class Group(Control):
    template = "spec_forms/group.html"

    def __init__(self, name: str, shape: Shape, label: str, default: Any = None) -> None:
        super().__init__(name, shape, label, default)
        self.fields = self.own_fields()
        self.members: dict[str, Control] = {}
        for key, field in self.fields.items():
            if (either := field.shape.look.either) and either not in self.members:
                self.members[either] = self._chooser(either)
            self._put(key, self.control_for(field.shape))

    def own_fields(self) -> Mapping[str, Field]:
        assert isinstance(self.shape.type, inspect.StructType)
        assert issubclass(self.shape.type.cls, Spec)
        return fields_of(self.shape.type.cls)

    def control_for(self, shape: Shape) -> type[Control]:
        wanted = shape.type
        if isinstance(wanted, SEQUENCES):
            item = shape_of(wanted.item_type).type
            if isinstance(item, inspect.LiteralType):
                return Ticks
            return Lines if isinstance(item, _SCALARS) else Rows
        match wanted:
            case inspect.StructType() if not shape.nullable:
                return Group
            case inspect.DictType() if not isinstance(wanted.value_type, inspect.AnyType):
                return Pairs
            case inspect.BoolType():
                return Flag
            case inspect.LiteralType():
                return Choice
        return Text if isinstance(wanted, _SCALARS) else Box

    def show(self, value: Any) -> bool:
        given = given_fields(value) if isinstance(value, Spec) else value or {}
        for key, field in self.fields.items():
            shown = given.get(key, field.default)
            if not self.members[key].show(shown):
                self._put(key, Box).show(shown)
            if either := field.shape.look.either:
                chooser = self.members[either]
                if key in given or key == chooser.default:
                    chooser.show(key)
        return True

    def take(self, posted: Posted) -> None:
        for key, member in list(self.members.items()):
            is_boxed = key in self.fields and f"{member.name}:yaml" in posted
            (self._put(key, Box) if is_boxed else member).take(posted)

    def read(self) -> Any:
        read = {key: self.members[key].read() for key in self.fields if self.members[key].applies}
        for key, value in read.items():
            if value is None and self.fields[key].shape.look.either:
                self.members[key].errors.append("This is required.")
        return {key: value for key, value in read.items() if value is not None}

    @property
    def is_set(self) -> bool:
        return any(member.is_set for member in self.members.values() if member.applies)

    def blame(self, path: Path, message: str) -> None:
        if path and path[0] in self.members:
            self.members[str(path[0])].blame(path[1:], self._in_labels(message))
        else:
            super().blame(path, self._in_labels(message))

    def walk(self) -> Iterator[Control]:
        yield self
        for member in self.members.values():
            yield from member.walk()

    @property
    def common(self) -> list[Control]:
        return [member for member in self.members.values() if not member.look.rare]

    @property
    def rare(self) -> list[Control]:
        return [member for member in self.members.values() if member.look.rare]

    @property
    def is_unfolded(self) -> bool:
        return any(member.is_set or member.has_errors for member in self.rare)

    def _put(self, key: str, kind: type[Control]) -> Control:
        field = self.fields[key]
        control = kind(f"{self.name}.{key}", field.shape, texts.label_of(key), field.default)
        look = field.shape.look
        if when := (look.either, [key]) if look.either else look.when:
            chooser = self.members[when[0]]
            assert isinstance(chooser, Choice)
            control.condition = chooser, list(when[1])
        if look.either:
            control.label = "Values, one a line" if kind is Lines else "Value"
        self.members[key] = control
        return control

    def _chooser(self, either: str) -> Choice:
        looks = {
            key: each.shape.look for key, each in self.fields.items() if each.shape.look.either == either
        }
        labels = {key: look.label for key, look in looks.items()}
        shape = Shape(inspect.LiteralType(tuple(labels)), look=Look(choices=labels))
        return Choice(f"{self.name}.{either}", shape, either, next(iter(labels)))

    def _in_labels(self, message: str) -> str:
        """A spec's own checks call fields by the names that files use."""

        def label(word: re.Match[str]) -> str:
            field = self.fields.get(word[0])
            if field is None or not ("_" in word[0] or word.start() == 0):
                return word[0]
            return f"“{field.shape.look.label or texts.label_of(word[0])}”"

        return re.sub(r'"[^"]*"|\w+', label, message)


class Row(Group):
    """One item. A spec's fields stand in it directly, and any other value has a field of its own."""

    template = "spec_forms/row.html"

    def __init__(self, rows: Rows, mark: str) -> None:
        self.rows, self.mark = rows, mark
        self.is_spec = isinstance(rows.item.type, inspect.StructType)
        super().__init__(f"{rows.name}.{mark}", Shape(rows.item.type), rows.look.row)

    def own_fields(self) -> Mapping[str, Field]:
        value = replace(self.rows.item, look=self.rows.look.value or Look("Value"))
        fields = super().own_fields() if self.is_spec else {_VALUE: Field(_VALUE, value, True, None)}
        if isinstance(wanted := self.rows.shape.type, inspect.DictType):
            key = replace(shape_of(wanted.key_type), look=self.rows.look.key or Look("Name"))
            return {_KEY: Field(_KEY, key, True, None), **fields}
        return fields

    def show_item(self, item: Any, key: str | None = None) -> None:
        self.show({_KEY: key, **(item if self.is_spec else {_VALUE: item})})

    def read_item(self) -> tuple[Any, Any]:
        """Its key, if it has one, and its value."""
        read = self.read()
        if not self.is_spec and _VALUE not in read:
            self.members[_VALUE].errors.append("This is required.")
        return read.pop(_KEY, None), read if self.is_spec else read.get(_VALUE)

    def blame(self, path: Path, message: str) -> None:
        super().blame(path if self.is_spec else (_VALUE, *path), message)


class Rows(Control):
    """A list whose items are added and removed. A row that is left blank is none."""

    template = "spec_forms/rows.html"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.rows: list[Row] = []
        self._read: dict[str | int, Row] = {}

    @cached_property
    def item(self) -> Shape:
        assert isinstance(self.shape.type, SEQUENCES)
        return shape_of(self.shape.type.item_type)

    def items(self, value: Any) -> list[tuple[Any, str | None]]:
        return [(item, None) for item in value]

    def show(self, value: Any) -> bool:
        for number, (item, key) in enumerate(self.items(value or self.default or {})[:MAX_CONTROLS]):
            self.rows.append(row := Row(self, str(number)))
            row.show_item(item, key)
        return sum(1 for _ in self.walk()) <= MAX_CONTROLS and all(row.is_set for row in self.rows)

    def take(self, posted: Posted) -> None:
        for mark in filter(_ROW_MARK.fullmatch, dict.fromkeys(posted.getlist(self.name))):
            row = Row(self, mark)
            row.take(posted)
            if row.is_set:
                self.rows.append(row)

    def read(self) -> Any:
        self._read = dict(enumerate(self.rows))
        return [row.read_item()[1] for row in self.rows]

    @property
    def is_set(self) -> bool:
        return bool(self.rows)

    def blame(self, path: Path, message: str) -> None:
        if path and path[0] in self._read:
            self._read[path[0]].blame(path[1:], message)
        else:
            super().blame(path, message)

    def walk(self) -> Iterator[Control]:
        yield self
        for row in self.rows:
            yield from row.walk()

    @property
    def blank(self) -> Row:
        """What a script copies. Its mark is unlike that of any blank row around it."""
        return self._unfilled(f"blank{self.name.count('.')}x")

    @property
    def spare(self) -> Row:
        """Without scripts, each save can add this one."""
        marks = {row.mark for row in self.rows}
        return self._unfilled(next(str(n) for n in range(len(marks) + 1) if str(n) not in marks))

    def _unfilled(self, mark: str) -> Row:
        row = Row(self, mark)
        row.show(None)
        return row


class Pairs(Rows):
    """A mapping, whose rows start with their key."""

    @cached_property
    def item(self) -> Shape:
        assert isinstance(self.shape.type, inspect.DictType)
        return shape_of(self.shape.type.value_type)

    def items(self, value: Any) -> list[tuple[Any, str | None]]:
        return [(item, key) for key, item in value.items()]

    def read(self) -> Any:
        pairs, self._read = {}, {}
        for row in self.rows:
            key, item = row.read_item()
            rules = row.fields[_KEY].shape.type
            try:
                if not key:
                    raise Wrong("This is required.")
                if read_text(key, rules if isinstance(rules, inspect.StrType) else None) in pairs:
                    raise Wrong("Another row has this already.")
            except Wrong as wrong:
                row.members[_KEY].errors.append(str(wrong))
            else:
                pairs[key], self._read[key] = item, row
        return pairs
