"""What a trial finds."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from gateway.policy.findings import Findings
from gateway.receipts.events import Action


class Effect(StrEnum):
    """The gravest first."""

    REFUSED = "refused"
    SENT_FOR_APPROVAL = "sent_for_approval"
    MASKED = "masked"
    CORRECTED = "corrected"
    LIMITED = "limited"
    PASSED = "passed"


class Gap(StrEnum):
    """Why a call cannot be judged."""

    DECISION_POINT = "A trial never asks a decision point."
    CREDENTIALS = "Credentials are redacted before anything is stored, so there are none to find."
    REFUSED = "A call that was refused at the time left no prompt and no charge in the record."
    CONTENT = "The content was erased, cannot be read, or is too large for a trial."
    MASKED = "What a guardrail found at the time was masked before it was stored."
    ROUTE = "The model that was asked for does not exist here now."
    TEAM = "The team may have come from a token's claim, which is not recorded."
    SPENT = "The trial reached its limit of time or content."


class CannotJudge(Exception):
    def __init__(self, gap: Gap) -> None:
        self.gap = gap


class Verdict(NamedTuple):
    effect: Effect
    # Completes 'The policy "name" …'.
    reason: str = ""


PASSED = Verdict(Effect.PASSED)


def gravest(findings: Findings) -> Verdict:
    for action in (Action.REFUSED, Action.MASKED, Action.CORRECTED, Action.LIMITED):
        for finding in findings:
            if finding.action is action:
                return Verdict(Effect(action.value), finding.reason)
    return PASSED


class Example(NamedTuple):
    session: str
    session_name: str
    seq: int
    time: datetime
    agent: str
    # The model or the tool.
    called: str
    effect: Effect
    reason: str
    was_refused: bool


class Unjudged(NamedTuple):
    calls: int
    reason: str


class Report(NamedTuple):
    sessions: int
    # When the oldest of them opened.
    since: datetime | None
    # Whether those are all that the policy's agents have, and each was read to its end.
    is_whole_record: bool
    # The calls that a policy of this kind looks at, judged or not.
    calls: int
    counts: dict[Effect, int]
    affected_sessions: int
    examples: list[Example]
    unjudged: list[Unjudged]
    notes: list[str]

    @property
    def unjudged_calls(self) -> int:
        return sum(each.calls for each in self.unjudged)
