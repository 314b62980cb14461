"""The controls for single values. They only carry what was typed: the spec's reader checks it."""

from collections.abc import Iterator
from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.utils.datastructures import MultiValueDict
from msgspec import inspect

from controlplane.dashboard.spec_forms import texts
from tenants.config_file.exporting import as_yaml
from tenants.policies.reading import Path
from tenants.policies.scalars import Written
from tenants.policies.shapes import SEQUENCES, Shape, choices_of, shape_of

Posted = MultiValueDict[str, str]


class Control:
    """Is filled once, by `show` or `take`, and can then be drawn and read."""

    template: ClassVar[str]
    # Short enough to stand beside others.
    is_narrow = False

    def __init__(self, name: str, shape: Shape, label: str, default: Any = None) -> None:
        self.name, self.shape, self.default, self.look = name, shape, default, shape.look
        self.label = self.look.label or label
        self.help = shape.description if self.look.help is None else self.look.help
        self.errors: list[str] = []
        # The choice that it depends on, and the values for which it applies.
        self.condition: tuple[Choice, list[str]] | None = None

    def show(self, value: Any) -> bool:
        """Fill it from a stored value, and say whether a browser would send that back exactly."""
        raise NotImplementedError

    def take(self, posted: Posted) -> None:
        raise NotImplementedError

    def read(self) -> Any:
        """What `read_written` takes, or None to leave the field out. Notes what it cannot read."""
        raise NotImplementedError

    @property
    def is_set(self) -> bool:
        """Whether it holds anything but its default."""
        raise NotImplementedError

    def blame(self, path: Path, message: str) -> None:
        self.errors.append(texts.placed(message, path))

    def walk(self) -> Iterator[Control]:
        yield self

    @property
    def has_errors(self) -> bool:
        return any(control.errors for control in self.walk())

    @property
    def applies(self) -> bool:
        return self.condition is None or self.condition[0].text in self.condition[1]


class Typed(Control):
    """A text that may be left out, or else be empty on purpose."""

    text = ""
    is_emptied = False

    @property
    def empty_label(self) -> str:
        return ""

    def take(self, posted: Posted) -> None:
        self.text = (posted.get(self.name) or "").replace("\r\n", "\n")
        self.is_emptied = bool(self.empty_label) and f"{self.name}:empty" in posted

    @property
    def is_set(self) -> bool:
        return self.is_emptied or bool(self.text.strip())

    def refuse_both(self) -> None:
        if self.is_emptied and self.text.strip():
            self.errors.append(f"Clear this, or untick “{self.empty_label}”.")


class Text(Typed):
    """Text even for money, which a browser's number input would round."""

    template = "spec_forms/text.html"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.is_narrow = not (self.look.long or self.look.code)
        self.keyboard = {inspect.IntType: "numeric", inspect.DecimalType: "decimal"}.get(
            type(self.shape.type)
        )
        self.example = self.look.example if self.default in (None, "") else str(self.default)
        if isinstance(self.shape.type, inspect.DateTimeType):
            self.example = "2030-01-31 17:00"

    @property
    def empty_label(self) -> str:
        wanted = self.shape.type
        can_be = self.shape.nullable and isinstance(wanted, inspect.StrType) and not wanted.min_length
        return (self.look.empty or "None at all") if can_be else ""

    def show(self, value: Any) -> bool:
        self.text = "" if value is None else str(texts.spelled(value))
        self.is_emptied = value == "" and bool(self.empty_label)
        one_line = self.text.replace("\n", "") if self.look.long else self.text
        is_exact = (self.read() or "") == self.text and one_line.isprintable()
        return is_exact and (value != "" or self.is_emptied or self.default == "")

    def read(self) -> Any:
        self.refuse_both()
        text = self.text if self.look.code else self.text.strip()
        return Written(text) if text or self.is_emptied else None

    @property
    def is_set(self) -> bool:
        return self.is_emptied or self.text.strip() not in ("", str(self.default or ""))


class Lines(Typed):
    """A list, with one item a line."""

    template = "spec_forms/lines.html"

    @property
    def empty_label(self) -> str:
        assert isinstance(self.shape.type, SEQUENCES)
        can_be = self.shape.nullable and not self.shape.type.min_length
        return (self.look.empty or "None at all") if can_be else ""

    @property
    def height(self) -> int:
        return min(12, max(2, self.text.count("\n") + 2))

    def show(self, value: Any) -> bool:
        items = [str(texts.spelled(item)) for item in value or ()]
        self.text, self.is_emptied = "\n".join(items), value == [] and bool(self.empty_label)
        return (self.read() or []) == items and "".join(items).isprintable() and not self.errors

    def read(self) -> Any:
        assert isinstance(self.shape.type, SEQUENCES)
        self.refuse_both()
        item, text = shape_of(self.shape.type.item_type).type, self.text
        if isinstance(item, inspect.StrType) and item.pattern:
            try:
                texts.refuse_list_marks(text)
            except ValidationError as error:
                self.errors += error.messages
        lines = [Written(line.strip()) for line in text.split("\n") if line.strip()]
        return None if not lines and self.shape.nullable and not self.is_emptied else lines

    def blame(self, path: Path, message: str) -> None:
        numbers = [number for number, line in enumerate(self.text.split("\n"), 1) if line.strip()]
        self.errors.append(f"Line {numbers[int(path[0])]}: {message}" if path else message)


class Box(Typed):
    """YAML, for a value that no other control can carry."""

    template = "spec_forms/box.html"

    @property
    def key(self) -> str:
        return f"{self.name}:yaml"

    def show(self, value: Any) -> bool:
        self.text = "" if value is None or value == self.default else as_yaml(value)
        return True

    def take(self, posted: Posted) -> None:
        self.text = (posted.get(self.key) or "").replace("\r\n", "\n")

    def read(self) -> Any:
        try:
            return texts.read_yaml(self.text)
        except ValidationError as error:
            self.errors += error.messages
            return None


class Flag(Control):
    template = "spec_forms/flag.html"

    is_on = False

    def show(self, value: Any) -> bool:
        self.is_on = bool(value)
        return value is not None

    def take(self, posted: Posted) -> None:
        self.is_on = self.name in posted

    def read(self) -> Any:
        return self.is_on

    @property
    def is_set(self) -> bool:
        return self.is_on != bool(self.default)


class Choice(Control):
    template = "spec_forms/choice.html"
    is_narrow = True

    text = ""

    @property
    def options(self) -> list[tuple[str, str]]:
        return [("", "Not set")] * (self.default is None) + _options(self.shape.type, self)

    def show(self, value: Any) -> bool:
        self.text = "" if value is None else str(value)
        return True

    def take(self, posted: Posted) -> None:
        self.text = posted.get(self.name) or str(self.default or "")

    def read(self) -> Any:
        return Written(self.text) if self.text else None

    @property
    def is_set(self) -> bool:
        return self.text != str(self.default or "")


class Ticks(Control):
    """A list of choices."""

    template = "spec_forms/ticks.html"

    ticked: list[str]

    @property
    def options(self) -> list[tuple[str, str]]:
        assert isinstance(self.shape.type, SEQUENCES)
        return _options(shape_of(self.shape.type.item_type).type, self)

    def show(self, value: Any) -> bool:
        self.ticked = list(map(str, value or ()))
        return not (value == [] and self.shape.nullable)

    def take(self, posted: Posted) -> None:
        self.ticked = posted.getlist(self.name)

    def read(self) -> Any:
        return self.ticked or (None if self.shape.nullable else [])

    @property
    def is_set(self) -> bool:
        return bool(self.ticked)


def _options(literal: inspect.Type, control: Control) -> list[tuple[str, str]]:
    assert isinstance(literal, inspect.LiteralType)
    # In the look's order, since msgspec sorts the values.
    labels = control.look.choices
    return [
        *labels.items(),
        *((each, texts.label_of(each)) for each in choices_of(literal) if each not in labels),
    ]
