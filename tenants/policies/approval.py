"""The spec of the policy that asks a person."""

from decimal import Decimal
from typing import Annotated, Literal

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from msgspec import Meta

from tenants.policies.base import Objection, Pattern, Patterns, Spec
from tenants.policies.looks import TOOLS_HELP, look

_MAX_BOUND = 10**18
_DAY = 86_400

Values = Annotated[list[Annotated[str, Meta(max_length=256)]], Meta(min_length=1, max_length=1000)]


class Condition(Spec, frozen=True, kw_only=True):
    argument: Annotated[
        Pattern,
        Meta(description="The argument to test, such as refund.amount."),
        look("Argument", help="", example="amount"),
    ]
    above: Annotated[Decimal | None, look("is above", either="Test")] = None
    at_least: Annotated[Decimal | None, look("is at least", either="Test")] = None
    below: Annotated[Decimal | None, look("is below", either="Test")] = None
    at_most: Annotated[Decimal | None, look("is at most", either="Test")] = None
    one_of: Annotated[Values | None, look("is one of", either="Test")] = None
    not_one_of: Annotated[Values | None, look("is none of", either="Test")] = None

    def __post_init__(self) -> None:
        bounds = [each for each in (self.above, self.at_least, self.below, self.at_most) if each is not None]
        if len(bounds) + bool(self.one_of) + bool(self.not_one_of) != 1:
            raise ValueError("set exactly one of above, at_least, below, at_most, one_of and not_one_of")
        if not all(bound.is_finite() and 0 <= bound <= _MAX_BOUND for bound in bounds):
            raise ValueError("compare with a number from 0 to 10^18")
        if not all(self.argument.split(".")):
            raise ValueError("argument needs a name on each side of every dot")


class Approval(Spec, frozen=True, kw_only=True):
    """Parks a tool call until a person approves it."""

    tools: Annotated[
        Patterns,
        Meta(description="The tools that need approval."),
        look("Tools that need approval", help=TOOLS_HELP, example="shop__refund"),
    ]
    approvers: Annotated[
        list[Pattern],
        Meta(max_length=100, description="Members' email addresses. Any one of them decides."),
        look("Approvers", help="Members' email addresses, one a line. Any one of them decides."),
    ]
    when: Annotated[
        list[Condition],
        Meta(max_length=20, description="Conditions on arguments. Default: every call."),
        look(
            "Conditions",
            help="With none, every call needs approval. So does one whose argument cannot be read.",
            row="condition",
        ),
    ] = []
    match: Annotated[
        Literal["any", "all"],
        Meta(description="How many conditions must hold."),
        look("Ask when", help="", choices={"any": "Any condition holds", "all": "All conditions hold"}),
    ] = "any"
    wait_seconds: Annotated[
        int,
        Meta(ge=0, le=3600, description="How long a call waits before it is told to retry later."),
        look("Wait (seconds)", rare=True),
    ] = 45
    pending_seconds: Annotated[
        int,
        Meta(ge=1, le=30 * _DAY, description="How long a request can be decided."),
        look("Open for (seconds)", rare=True),
    ] = _DAY
    approved_seconds: Annotated[
        int,
        Meta(ge=1, le=7 * _DAY, description="How long an approval can be used."),
        look("Approved for (seconds)", rare=True),
    ] = 3600
    denied_seconds: Annotated[
        int,
        Meta(ge=1, le=30 * _DAY, description="How long the same call stays denied."),
        look("Denied for (seconds)", rare=True),
    ] = 3600

    def __post_init__(self) -> None:
        if not self.tools:
            raise Objection("name at least one tool", "tools")
        if not self.approvers:
            raise Objection("approvers needs at least one member's email address", "approvers")
        for number, approver in enumerate(self.approvers, 1):
            if not _is_address(approver):
                raise ValueError(f"approvers takes members' email addresses, and item {number} is not one")

    def names(self, email: str) -> bool:
        return email.lower() in map(str.lower, self.approvers)


def _is_address(text: str) -> bool:
    try:
        validate_email(text)
    except ValidationError:
        return False
    return "*" not in text
