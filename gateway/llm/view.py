"""What a model call looks like to policies, the journal and pages, whatever its dialect."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple


class Stop(StrEnum):
    """Why a model stopped."""

    END = "end"
    LENGTH = "length"
    TOOL_USE = "tool_use"
    CONTENT_FILTER = "content_filter"
    OTHER = "other"


class Tokens(NamedTuple):
    """Counts that never overlap."""

    input: int = 0
    cached_input: int = 0
    cache_write: int = 0
    output: int = 0


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    # For a tool's result: the id of the call that it answers.
    answers: str = ""
    # The types of the parts that are not text, such as "image_url".
    attachments: tuple[str, ...] = ()


@dataclass(slots=True)
class Request:
    model: str
    stream: bool
    choices: int
    output_limit: int | None
    estimated_input_tokens: int
    # In the caller's dialect; its codec's `read_message` gives the neutral form of one.
    messages: list[Any]
    tools: Any
    parameters: dict[str, Any]


@dataclass(slots=True)
class Reply:
    """As much of a reply as has arrived."""

    # The reply in its dialect's unstreamed form.
    document: dict[str, Any] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    native_stops: list[str] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    # None when the upstream reported no usage. A reported zero is kept.
    tokens: Tokens | None = None
    model: str | None = None
    service_tier: str | None = None
