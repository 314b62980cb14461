"""The specs of the policies that count: budgets and rates."""

from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta

from tenants.policies.base import Label, Moment, Objection, Pattern, Patterns, Spec
from tenants.policies.looks import TOOLS_HELP, Look, look

MAX_AMOUNT = 10**9
Count = Annotated[int, Meta(ge=0, le=10**15)]
Per = Annotated[
    Literal["tenant", "team", "agent", "subject", "session"],
    Meta(description="Who gets a count of their own."),
    look(
        "Counted for",
        help="A subject is the user that an agent acts for. A call without the team or subject is refused.",
        choices={
            "tenant": "All together",
            "team": "Each team",
            "agent": "Each agent",
            "subject": "Each subject",
            "session": "Each session",
        },
    ),
]
_PERIODS = {
    "hour": "An hour",
    "day": "A day",
    "week": "A week",
    "month": "A month",
    "total": "Never starts again",
}
Holder = Annotated[str, Meta(min_length=1, max_length=256)]


def _check_amount(name: str, amount: Decimal | None, places: int = 9) -> None:
    if amount is not None and not (
        amount.is_finite() and 0 <= amount <= MAX_AMOUNT and amount == round(amount, places)
    ):
        raise ValueError(f"{name} must be from 0 to {MAX_AMOUNT:,}, with at most {places} decimal places")


class Payout(Spec, frozen=True, kw_only=True):
    tools: Annotated[
        Patterns,
        Meta(description="The tools that pay out."),
        look("Tools that pay out", help=TOOLS_HELP, example="shop__refund"),
    ]
    argument: Annotated[
        Pattern,
        Meta(description="The argument with the amount, such as refund.amount."),
        look("Argument with the amount", help="", example="amount"),
    ]
    max: Annotated[
        Decimal,
        Meta(description="The most that they may pay, in the argument's own unit."),
        look("At most", help="In the argument's own unit."),
    ]

    def __post_init__(self) -> None:
        _check_amount("max", self.max, places=6)
        if not self.tools:
            raise Objection("name at least one tool", "tools")


class Adjustment(Spec, frozen=True, kw_only=True):
    """Other figures for the caps of a budget."""

    holder: Annotated[
        Holder | None,
        Meta(description="The team, agent, subject or session name."),
        look("Holder", help=""),
    ] = None
    max_usd: Annotated[Decimal | None, look("Dollars")] = None
    max_tokens: Annotated[Count | None, look("Tokens")] = None
    max_turns: Annotated[Count | None, look("Model calls", rare=True)] = None
    max_tool_calls: Annotated[Count | None, look("Tool calls", rare=True)] = None
    max_calls_per_tool: Annotated[
        dict[Pattern, Count],
        look(
            "Calls to certain tools",
            rare=True,
            row="tool cap",
            key=Look("Tool or pattern", example="shop__refund"),
            value=Look("Calls"),
        ),
    ] = {}
    payouts: Annotated[
        dict[Label, Decimal],
        Meta(description="An amount for each payout's name."),
        look("Payouts", rare=True, row="payout", value=Look("Amount")),
    ] = {}

    def __post_init__(self) -> None:
        _check_amount("max_usd", self.max_usd)
        for name, amount in self.payouts.items():
            _check_amount(name, amount, places=6)
        if not _cap_names(self):
            raise ValueError("set at least one cap, such as max_usd")


class TopUp(Adjustment, frozen=True, kw_only=True):
    expires_at: Annotated[Moment, look("Expires (UTC)")]


class Budget(Spec, frozen=True, kw_only=True):
    """Caps what agents spend in a period."""

    per: Per = "tenant"
    period: Annotated[
        Literal["hour", "day", "week", "month", "total"],
        Meta(description="When the count starts again, in UTC. Weeks start on Monday; total never does."),
        look("Period", choices=_PERIODS, help="In UTC. Weeks start on Monday."),
    ] = "total"
    max_usd: Annotated[
        Decimal | None,
        Meta(description="Dollars spent on models."),
        look("Dollars", help="Spent on models. Set one cap or several."),
    ] = None
    max_tokens: Annotated[
        Count | None, Meta(description="Input and output tokens, cached ones too."), look("Tokens")
    ] = None
    max_turns: Annotated[Count | None, Meta(description="Model calls."), look("Model calls", help="")] = None
    max_tool_calls: Annotated[
        Count | None, Meta(description="Calls to all tools together."), look("Tool calls", help="")
    ] = None
    max_calls_per_tool: Annotated[
        dict[Pattern, Count],
        Meta(max_length=200, description="Calls to the tools of each name or pattern."),
        look(
            "Calls to certain tools",
            rare=True,
            row="tool cap",
            key=Look("Tool or pattern", example="shop__refund"),
            value=Look("Calls"),
        ),
    ] = {}
    payouts: Annotated[
        dict[Label, Payout],
        Meta(max_length=50, description="Named caps on the sum of a tool's argument."),
        look("Payouts", rare=True, row="payout", key=Look("Name", example="refunds")),
    ] = {}
    overrides: Annotated[
        list[Adjustment],
        Meta(max_length=10_000, description="Caps that replace these for one holder."),
        look(
            "Overrides",
            help="Other caps for one holder: a team, agent, subject or session.",
            rare=True,
            row="override",
        ),
    ] = []
    top_ups: Annotated[
        list[TopUp],
        Meta(max_length=10_000, description="Amounts added to the caps until they expire."),
        look(
            "Top-ups",
            help="Added to the caps until they expire: for one holder, or else for all.",
            rare=True,
            row="top-up",
        ),
    ] = []
    alert_at: Annotated[
        Annotated[list[Annotated[int, Meta(ge=1, le=100)]], Meta(max_length=10)] | None,
        Meta(description="Percentages of a cap that raise an alert. Default: 80 and 100; none per session."),
        look(
            "Alerts",
            help="Percentages of a cap, one a line. If empty: 80 and 100, or none for a budget per session.",
            rare=True,
            empty="Never alert",
        ),
    ] = None

    def __post_init__(self) -> None:
        _check_amount("max_usd", self.max_usd)
        caps = _cap_names(self)
        if not caps:
            raise ValueError(
                "set at least one of max_usd, max_tokens, max_turns, max_tool_calls, max_calls_per_tool "
                "and payouts"
            )
        for field, adjustments in (("overrides", self.overrides), ("top_ups", self.top_ups)):
            for index, adjustment in enumerate(adjustments):
                for name in sorted(_cap_names(adjustment) - caps):
                    cause = f"an override or top-up sets {name}, which the budget does not cap"
                    raise Objection(cause, field, index, name.partition(".")[0])
                if adjustment.holder and self.per == "tenant":
                    cause = "a budget per tenant has no holders, so leave holder out"
                    raise Objection(cause, field, index, "holder")
        holders: set[str | None] = {None}
        for index, override in enumerate(self.overrides):
            if override.holder in holders:
                raise Objection(
                    "each override needs a holder, and a different one", "overrides", index, "holder"
                )
            holders.add(override.holder)


def _cap_names(caps: Budget | Adjustment) -> set[str]:
    plain = ("max_usd", "max_tokens", "max_turns", "max_tool_calls")
    return {
        *(name for name in plain if getattr(caps, name) is not None),
        *(f"max_calls_per_tool.{pattern}" for pattern in caps.max_calls_per_tool),
        *(f"payouts.{name}" for name in caps.payouts),
    }


Positive = Annotated[int, Meta(ge=1, le=10**15)]


class Rate(Spec, frozen=True, kw_only=True):
    """Caps how fast agents call."""

    per: Per = "tenant"
    window_seconds: Annotated[
        int,
        Meta(ge=1, le=86_400, description="The sliding window's length."),
        look("Window (seconds)", help="It slides, so no stretch of this length exceeds a cap."),
    ] = 60
    max_requests: Annotated[
        Positive | None, Meta(description="Model and tool calls in a window."), look("Calls")
    ] = None
    max_tokens: Annotated[
        Positive | None, Meta(description="Input and output tokens in a window."), look("Tokens")
    ] = None
    max_concurrent: Annotated[
        Positive | None, Meta(description="Calls running at once."), look("Calls at once", help="")
    ] = None

    def __post_init__(self) -> None:
        if not (self.max_requests or self.max_tokens or self.max_concurrent):
            raise ValueError("set at least one of max_requests, max_tokens and max_concurrent")
