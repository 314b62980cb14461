"""What a dialect's codec provides. Codecs do no I/O."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from gateway.http.sse import Frame
from gateway.llm.seal import Seal
from gateway.llm.view import Message, Reply, Request
from gateway.policy.guardrails import Inspection
from gateway.policy.text_stream import TextStream
from gateway.refusals import Refusal
from tenants.snapshot import Backend


class Verdict(Enum):
    """What the relay does with one frame of a stream."""

    KEEP_ALIVE = auto()  # carries no event
    RELAY = auto()
    LAST_OUTPUT = auto()  # after this the reply looks whole, so it waits for the settlement
    TRAILER = auto()  # follows the last output, and waits with it
    HIDE = auto()  # the gateway asked for it, and the client did not
    END = auto()
    ERROR = auto()


class StreamReader(Protocol):
    # Some text, reasoning or tool call has arrived.
    has_output: bool
    # Grows by at least a byte for each byte of output.
    size: int
    output_frames: int

    @property
    def finished(self) -> bool:
        """The upstream has said that the reply is whole."""

    def read(self, frame: Frame) -> Verdict:
        """Raises a Refusal if the upstream goes past a limit."""

    def reply(self) -> Reply: ...


class Ruling(NamedTuple):
    """What becomes of a proposed tool call."""

    arguments: str
    # What to tell the model and its user in the call's place, if it is refused.
    refusal: str | None = None


class Review(Protocol):
    """What policies want done to a reply. A codec knows where its texts and calls are, and asks this."""

    screens_text: bool
    judges_calls: bool
    seal: Seal
    # The name of each change made.
    changes: set[str]

    def text(self, text: str, field: str) -> str:
        """The text, masked. Raises a Refusal if it is blocked, as a stream does."""

    def stream(self) -> TextStream: ...

    def rule(self, tool: str, arguments: str) -> Ruling: ...


class StreamEditor(Protocol):
    def edit(self, frame: Frame, verdict: Verdict) -> bytes:
        """What may be sent now in this frame's place."""

    def close(self, reply: Reply) -> bytes:
        """All that was held back. It is called only for a reply that is whole."""


class Dialect(Protocol):
    name: str

    def read_request(self, document: dict[str, Any], size: int) -> Request: ...

    def with_note(self, body: bytes, request: Request, text: str) -> tuple[bytes, Request]:
        """The request with one more message at its end, from the gateway to the model."""

    def screen_message(self, message: Any, inspection: Inspection) -> Any:
        """A message of a request, with its texts masked."""

    def screen_fields(self, fields: dict[str, Any], inspection: Inspection) -> dict[str, Any]:
        """The same for other fields of a request."""

    def unsealed(self, messages: list[Any], seal: Seal) -> Mapping[int, Any]:
        """By number, the messages that hold sealed reasoning, with the provider's own in its place."""

    def with_parts(
        self, body: bytes, request: Request, messages: Mapping[int, Any], fields: Mapping[str, Any]
    ) -> tuple[bytes, Request]:
        """The request with these messages and fields replaced. The rest keeps its bytes."""

    def review_reply(self, document: Any, review: Review, request: Request) -> Any:
        """A whole reply as the client may have it. `document` is left as it is."""

    def stream_editor(self, review: Review, request: Request) -> StreamEditor: ...

    def with_texts(self, document: Any, edit: Callable[[str], str]) -> Any:
        """A reply with the texts and arguments of its messages passed through `edit`."""

    def without_tokens(self, document: Any) -> Any:
        """A reply without the fields that spell its text out again, or the same one if it has none."""

    def without_output(self, document: Any) -> Any:
        """An error without the part of a reply that came with it."""

    def read_message(self, message: Any) -> Message: ...

    def read_reply(self, document: Any) -> Reply: ...

    def error_status(self, document: Any) -> int | None:
        """The HTTP status that fits, if a reply or event that came with a 200 reports a failure."""

    def is_error_event(self, document: Any) -> bool:
        """Whether clients take this event for an error, and not for one more chunk."""

    def as_stream(self, document: Any, request: Request) -> bytes: ...

    def stream_reader(self, request: Request) -> StreamReader: ...

    def endpoint(self, backend: Backend) -> tuple[str, Mapping[str, str]]:
        """The URL to call, and the headers that carry the backend's key."""

    def upstream_body(
        self, body: bytes, request: Request, backend: Backend, model: str, output_limit: int | None = None
    ) -> tuple[bytes, list[str]]:
        """The bytes to send, and the name of each change made to the caller's."""

    def error_body(self, refusal: Refusal) -> bytes: ...

    def error_frame(self, refusal: Refusal) -> bytes: ...
