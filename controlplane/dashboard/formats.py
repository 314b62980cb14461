"""How pages write money, counts, times and long texts. Templates load these as `formats`."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from django import template
from django.utils.html import format_html

from gateway.models import Session
from gateway.receipts.events import Action, Event, Finding, Usage

SHOWN_CHARACTERS = 1200
SHOWN_LINES = 14
MAX_CHARACTERS = 20_000

register = template.Library()


@register.filter
def dollars(nanos: int) -> str:
    """Whole cents from a dollar up, and three significant digits below, so no charge looks like zero."""
    amount = Decimal(nanos).scaleb(-9)
    places = 2 if amount >= 1 or not amount else min(9, 2 - amount.adjusted())
    whole, _, fraction = f"{amount:,.{places}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


@register.filter
def count(number: int) -> str:
    return f"{number:,}"


@register.filter
def duration(milliseconds: int) -> str:
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


@register.filter
def moment(value: datetime | str, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """A <time> in UTC, from a column or from an event's text."""
    try:
        time = (datetime.fromisoformat(value) if isinstance(value, str) else value).astimezone(UTC)
    except ValueError:
        # A quarantined session's events can hold anything.
        return str(value)
    return format_html(
        '<time datetime="{0}" title="{0}">{1}</time>', time.isoformat(), time.strftime(pattern)
    )


@register.filter
def words(code: str) -> str:
    return code.replace("_", " ")


@register.filter
def tone(action: Action) -> str:
    """The class of a finding's badge. What a policy only would have done stays grey."""
    if action is Action.REFUSED:
        return "danger"
    return "" if action.startswith("would_") else "info"


@register.filter
def other_findings(event: Event | None) -> list[Finding]:
    """An event's findings, less the one that its error already spells out."""
    error = getattr(event, "error", None)
    said = error.message if error else ""
    findings: list[Finding] = getattr(event, "findings", [])
    return [finding for finding in findings if f'"{finding.policy}" {finding.reason}' not in said]


@register.filter
def total_input(usage: Usage | Session) -> int:
    return usage.input_tokens + usage.cached_input_tokens + usage.cache_write_tokens


class Excerpt(NamedTuple):
    shown: str
    folded: str
    omitted: int


@register.filter
def excerpt(text: str) -> Excerpt:
    """Split a text into what shows at once, what unfolds, and how many characters are left out."""
    start = "\n".join(text[:SHOWN_CHARACTERS].split("\n")[:SHOWN_LINES])
    return Excerpt(start, text[len(start) : MAX_CHARACTERS], max(0, len(text) - MAX_CHARACTERS))
