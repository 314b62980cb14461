"""What a model call looks like to policies, the journal and pages, whatever its dialect."""

from enum import StrEnum
from typing import Any, NamedTuple

import msgspec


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


class ToolCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Message(msgspec.Struct):
    role: str
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    # For a tool's result: the id of the call that it answers.
    answers: str = ""
    # The types of the parts that are not text, such as "image_url".
    attachments: tuple[str, ...] = ()


class Request(msgspec.Struct):
    model: str
    stream: bool
    choices: int
    output_limit: int | None
    estimated_input_tokens: int
    # In the caller's dialect; its codec's `read_message` gives the neutral form of one.
    messages: list[Any]
    tools: Any
    parameters: dict[str, Any]


class Reply(msgspec.Struct):
    """As much of a reply as has arrived."""

    # The reply in its dialect's unstreamed form.
    document: dict[str, Any] = {}
    messages: list[Message] = []
    native_stops: list[str] = []
    stops: list[Stop] = []
    # None when the upstream reported no usage. A reported zero is kept.
    tokens: Tokens | None = None
    model: str | None = None
    service_tier: str | None = None
