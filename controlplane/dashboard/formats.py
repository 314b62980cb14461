"""How pages write money, counts, times and long texts. Templates load these as `formats`."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from django import template
from django.utils.html import escape, format_html
from django.utils.safestring import mark_safe

from controlplane.inbox import MOST_COUNTED, waiting_count
from gateway.models import Session
from gateway.receipts.events import Action, Event, Finding, Usage
from tenants.models import Tenant, User
from tenants.roles import Actor

SHOWN_CHARACTERS = 1200
SHOWN_LINES = 14
MAX_CHARACTERS = 20_000
MAX_MARKS = 500

# Printable by their category, yet drawn as nothing: fillers, joiners, variation selectors and blanks.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)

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


def _time(value: datetime | str, pattern: str) -> str:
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
def moment(value: datetime | str) -> str:
    return _time(value, "%Y-%m-%d %H:%M:%S")


@register.filter
def minute(value: datetime | str) -> str:
    return _time(value, "%Y-%m-%d %H:%M")


@register.filter
def day(value: datetime | str) -> str:
    return _time(value, "%Y-%m-%d")


@register.filter
def clock(value: datetime | str) -> str:
    return _time(value, "%H:%M:%S")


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
def pairs(mapping: Mapping[str, str]) -> list[tuple[str, str]]:
    """In a template, a key named "items" would hide the method."""
    return list(mapping.items())


@register.simple_tag
def inbox_count(user: User, tenant: Tenant, role: str) -> str:
    """Empty if nothing waits for this person."""
    waiting = waiting_count(Actor(user.email, tenant.pk, role, user.is_operator), tenant)
    return f"{MOST_COUNTED}+" if waiting > MOST_COUNTED else str(waiting or "")


@register.filter
def visible(text: str) -> str:
    """Text in which whatever is invisible, or could reorder the rest, is marked and spelled as in JSON."""
    hidden = {
        character: count
        for character, count in Counter(text).items()
        if _BLANK.match(character) or not (character.isprintable() or character == "\n")
    }
    # A browser stalls on a great many elements.
    form = "<mark>{}</mark>" if sum(hidden.values()) <= MAX_MARKS else "{}"
    return mark_safe(
        escape(text).translate({ord(each): form.format(json.dumps(each)[1:-1]) for each in hidden})
    )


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
