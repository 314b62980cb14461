"""What the specs of all policy kinds share. A spec checks itself, and raises ValueError with the cause."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta

Pattern = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"\A[!-~]+\Z")]
Patterns = Annotated[list[Pattern], Meta(max_length=1000)]
Label = Annotated[str, Meta(max_length=64, pattern=r"\A[A-Za-z0-9]+([._:-][A-Za-z0-9]+)*\Z")]
Moment = Annotated[datetime, Meta(tz=True)]


class Objection(ValueError):
    """A spec's cause, with the way to the field that a form shows it at."""

    def __init__(self, cause: str, *at: str | int) -> None:
        super().__init__(cause)
        self.at = at


class Spec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass
