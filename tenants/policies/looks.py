"""How a form shows a spec's field. A field with no look gets a label made from its name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Meta

TOOLS_HELP = "One a line, as backend__tool. A * matches any run of characters."


@dataclass(frozen=True)
class Look:
    label: str = ""
    # Takes the place of the description, which speaks of files and REST.
    help: str | None = None
    example: str = ""
    # Folded away while it has its default.
    rare: bool = False
    # A label for each value.
    choices: Mapping[str, str] = field(default_factory=dict)
    # Applies only while that earlier field has one of these values.
    when: tuple[str, Sequence[str]] | None = None
    # Fields with the same word here are alternatives, chosen under that label.
    either: str = ""
    # Text of several lines.
    long: bool = False
    # Text in which every space counts.
    code: bool = False
    # The label of the tick that means "empty, and not the default".
    empty: str = ""
    # What one row is called, and in a mapping the looks of its two halves.
    row: str = "row"
    key: Look | None = None
    value: Look | None = None
    # A JSON Schema for a tool's arguments.
    is_schema: bool = False


def look(label: str, **details: Any) -> Meta:
    """For a field's annotation: Annotated[int, look("Timeout", rare=True)]."""
    return Meta(extra={"look": Look(label, **details)})
