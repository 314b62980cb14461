"""Budgets' calendar periods, in UTC."""

from datetime import datetime, timedelta

_FORMATS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


def period_name(period: str, now: datetime) -> str:
    """What a ledger calls the period that `now` falls in. One that never ends keeps its own name."""
    return now.strftime(_FORMATS[period]) if period in _FORMATS else period


def period_end(period: str, now: datetime) -> datetime | None:
    hour = now.replace(minute=0, second=0, microsecond=0)
    day = hour.replace(hour=0)
    return {
        "hour": hour + timedelta(hours=1),
        "day": day + timedelta(days=1),
        "week": day + timedelta(days=7 - day.weekday()),
        "month": (day.replace(day=1) + timedelta(days=31)).replace(day=1),
    }.get(period)
