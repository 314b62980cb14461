"""Policies that many tenants want, as drafts to start from."""

from typing import Any, NamedTuple


class Template(NamedTuple):
    title: str
    kind: str
    # An approval's has no approvers, since those are the tenant's own.
    spec: dict[str, Any]


_AMOUNT = {"required": ["amount"], "properties": {"amount": {"type": "number", "minimum": 0, "maximum": 500}}}

# By the name that the policy gets.
TEMPLATES = {
    "daily-budget": Template("Daily budget", "budget", {"per": "agent", "period": "day", "max_usd": 25}),
    "monthly-budget": Template("Monthly budget", "budget", {"period": "month", "max_usd": 1000}),
    "session-cap": Template(
        "Cap on each session",
        "budget",
        {"per": "session", "max_usd": 2, "max_turns": 50, "max_tool_calls": 100},
    ),
    "user-allowance": Template(
        "Allowance for each user", "budget", {"per": "subject", "period": "day", "max_usd": 1}
    ),
    "refund-cap": Template(
        "Daily cap on refunds",
        "budget",
        {
            "period": "day",
            "payouts": {"refunds": {"tools": ["*__*refund*"], "argument": "amount", "max": 2000}},
        },
    ),
    "rate-limit": Template("Rate limit", "rate", {"per": "agent", "max_requests": 60, "max_concurrent": 10}),
    "no-deletes": Template("No deletes", "tools", {"deny": ["*delete*", "*destroy*"], "proposed": True}),
    "read-only": Template(
        "Read-only tools", "tools", {"allow": ["*__get_*", "*__list_*", "*__read_*", "*__search_*"]}
    ),
    "no-previews": Template("No preview models", "models", {"deny": ["*preview*"]}),
    "small-refunds": Template(
        "Only small refunds", "arguments", {"tools": ["*__*refund*"], "schema": _AMOUNT}
    ),
    "large-refunds": Template(
        "Approve large refunds",
        "approval",
        {"tools": ["*__*refund*"], "when": [{"argument": "amount", "above": 100}]},
    ),
    "mask-personal-data": Template(
        "Mask personal data",
        "guardrail",
        {"action": "mask", "detectors": ["email", "phone", "card", "iban", "us_ssn"]},
    ),
    "no-credentials": Template("Block credentials", "guardrail", {"detectors": ["credentials"]}),
    "break-loops": Template("Break loops", "loop", {"action": "correct"}),
}


def template_fields(template: Template, approver: str) -> dict[str, Any]:
    return template.spec | ({"approvers": [approver]} if template.kind == "approval" else {})
