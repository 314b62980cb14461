"""What one check found."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    # Calls work, but something is likely not as intended.
    WARN = "warn"
    FAIL = "FAIL"


@dataclass(frozen=True)
class Result:
    status: Status
    subject: str
    # What was found and, unless all is well, what to do.
    detail: str

    def __str__(self) -> str:
        return f"{self.status:<5}{self.subject}: {' '.join(self.detail.split())}"
