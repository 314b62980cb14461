"""Reads the content that one page shows, within a budget, however much the session holds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from django.db.models.functions import Length

from gateway.journal.reading import read_pieces
from gateway.llm.dialects import DIALECTS
from gateway.llm.view import Message
from gateway.models import Piece, Session

MAX_PIECE_BYTES = 1024**2
MAX_PAGE_BYTES = 4 * 1024**2


class _TextBlock(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["text"]
    text: str


class _TextResult(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A tool's result that says nothing but text."""

    content: list[_TextBlock]
    is_error: bool = False
    result_type: str = ""
    meta: Any = msgspec.field(default=None, name="_meta")


@dataclass
class Content:
    """One stored piece, as far as the page can show it."""

    digest: str
    # None when the piece is no longer stored.
    size: int | None = None
    # Its JSON, unless it is over the budget.
    data: bytes | None = None
    # What it says, where a dialect can tell.
    messages: Sequence[Message] = field(default_factory=list)

    @property
    def text(self) -> str:
        """A string's own text, and indented JSON for anything else."""
        data = self.data or b""
        try:
            value = msgspec.json.decode(data)
            return value if isinstance(value, str) else msgspec.json.format(data).decode()
        except ValueError, RecursionError:
            return data.decode(errors="replace")

    def read_as_message(self, dialect: str) -> None:
        if (document := self._document()) and dialect in DIALECTS:
            self.messages = [DIALECTS[dialect].read_message(document)]

    def read_as_reply(self, dialect: str) -> None:
        if (document := self._document()) and dialect in DIALECTS:
            self.messages = DIALECTS[dialect].read_reply(document).messages

    def read_as_result(self) -> None:
        with suppress(ValueError, RecursionError):
            blocks = msgspec.json.decode(self.data or b"", type=_TextResult).content
            self.messages = [Message("result", "\n".join(block.text for block in blocks))]

    def _document(self) -> dict[str, Any] | None:
        try:
            return msgspec.json.decode(self.data or b"", type=dict)
        except ValueError, RecursionError:
            return None


def fill(session: Session, contents: Sequence[Content]) -> None:
    """Give each its size, and its data while the budget lasts. Sizes come first, so nothing large is read."""
    stored = Piece.unscoped.filter(session=session, digest__in={content.digest for content in contents})
    sizes: dict[str, int] = dict(stored.values_list("digest", Length("data")))
    left, affordable = MAX_PAGE_BYTES, []
    for content in contents:
        content.size = sizes.get(content.digest)
        if content.size is not None and content.size <= min(left, MAX_PIECE_BYTES):
            left -= content.size
            affordable.append(content)
    pieces = read_pieces(session, {content.digest for content in affordable})
    for content in affordable:
        content.data = pieces.get(content.digest)
