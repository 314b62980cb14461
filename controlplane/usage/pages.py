"""The overview, usage and budgets pages."""

from collections.abc import Collection
from datetime import timedelta

from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import path

from controlplane.dashboard.base import TenantView
from controlplane.dashboard.errors import bad_query
from controlplane.dashboard.paging import PAGE_SIZE, Page, page_at
from controlplane.usage import budgets
from controlplane.usage.health import Status, health_of, watched_backends
from controlplane.usage.overview import LATENCIES, PERIODS, Overview
from controlplane.usage.report import GROUPINGS, NAMED, Question, Report
from controlplane.usage.tables import RollupProgress
from controlplane.visibility import own_subject, visible_sessions
from gateway.journal.leases import database_now
from tenants.models import Policy
from tenants.roles import Permission

_SHOWN_ON_OVERVIEW = 6
_LIMITS_ON_A_PAGE, _LEDGERS_OF_EACH, _ALERTS = 20, 8, 15


def _choice(request: HttpRequest, name: str, choices: Collection[str], default: str) -> str:
    chosen = request.GET.get(name) or default
    if chosen not in choices:
        raise BadRequest(f"{name} must be one of {', '.join(choices)}.")
    return chosen


def _text(request: HttpRequest, name: str) -> str:
    text = request.GET.get(name, "")
    if "\0" in text or len(text) > 2000:
        raise BadRequest(f"{name} is too long, or holds a null character.")
    return text


def _is_backfilling() -> bool:
    return RollupProgress.objects.filter(backfill_before__isnull=False).exists()


class OverviewPage(TenantView):
    permission = Permission.SEE_OWN_USE

    def get(self, request: HttpRequest) -> HttpResponse:
        period = _choice(request, "period", PERIODS, "7d")
        by = _choice(request, "by", NAMED, "agent")
        latency = _choice(request, "latency", LATENCIES, "p50")
        subject = own_subject(self.actor, self.tenant)
        if not visible_sessions(self.actor, self.tenant).order_by("-id").values_list("id")[:1]:
            return self.page("dashboard/usage/nothing_yet.html", is_own=subject is not None)
        now = database_now()
        overview = Overview(self.tenant.pk, subject, PERIODS[period], now.timestamp())
        sees_config = self.may(Permission.READ_CONFIG)
        backends = [health_of(each) for each in watched_backends(self.tenant)] if sees_config else []
        backends.sort(key=lambda each: (Status.values.index(each.status), each.name))
        return self.page(
            "dashboard/usage/overview.html",
            is_own=subject is not None,
            is_backfilling=_is_backfilling(),
            chosen={"period": period, "by": by, "latency": latency, "length": PERIODS[period].label},
            periods=PERIODS,
            dimensions=NAMED,
            latencies=LATENCIES,
            figures=overview.figures,
            totals=overview.totals(),
            charts=overview.draw(by, LATENCIES[latency]),
            marks=overview.marks(),
            balances=budgets.fullest(self.tenant, now, _SHOWN_ON_OVERVIEW) if sees_config else [],
            backends=backends[:_SHOWN_ON_OVERVIEW],
            more_backends=len(backends[_SHOWN_ON_OVERVIEW:]),
        )


class UsagePage(TenantView):
    permission = Permission.SEE_OWN_USE

    def get(self, request: HttpRequest) -> HttpResponse:
        question, subject = Question(request.GET), own_subject(self.actor, self.tenant)
        today = database_now().date()
        month = today.replace(day=1)
        last_month = month - timedelta(days=1)
        shared = {
            "only": next(((name, request.GET[name]) for name in NAMED if request.GET.get(name)), None),
            "is_own": subject is not None,
            "question": question,
            "groupings": GROUPINGS,
            "by": request.GET.get("by") or "day",
            "ranges": [("This month", month, today), ("Last month", last_month.replace(day=1), last_month)],
        }
        if not question.is_valid():
            return self.page("dashboard/usage/usage.html", status=400, **shared)
        report = Report(self.tenant, subject, question)
        return self.page(
            "dashboard/usage/usage.html",
            status=200,
            **shared,
            is_backfilling=_is_backfilling(),
            report=report,
            page=report.page(request),
        )


class UsageFile(TenantView):
    permission = Permission.SEE_OWN_USE

    def get(self, request: HttpRequest) -> HttpResponse:
        question = Question(request.GET)
        if not question.is_valid():
            raise bad_query(question.errors)
        return Report(self.tenant, own_subject(self.actor, self.tenant), question).as_csv()


class BudgetsPage(TenantView):
    """Every budget and rate with its first ledgers, or one of them with all of its own."""

    permission = Permission.READ_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        name, holder, cursor = (_text(request, each) for each in ("policy", "holder", "cursor"))
        policies, now = Policy.active(self.tenant).filter(kind__in=budgets.KINDS), database_now()
        if name:
            limit = budgets.Limit(get_object_or_404(policies, name=name), self.tenant, now)
            can_search = limit.spec.per in ("team", "agent", "subject")
            if holder and can_search:
                limit.read_holder(holder)
            else:
                budgets.read_ledgers([limit], PAGE_SIZE, cursor)
            return self.page(
                "dashboard/usage/budgets.html",
                limits=[limit],
                alone=limit,
                can_search=can_search,
                page=Page([], limit.next and page_at(request, limit.next), is_newest_first=False),
            )
        rows = list(policies.filter(name__gt=cursor).order_by("name")[: _LIMITS_ON_A_PAGE + 1])
        limits = [budgets.Limit(row, self.tenant, now) for row in rows[:_LIMITS_ON_A_PAGE]]
        budgets.read_ledgers(limits, _LEDGERS_OF_EACH)
        following = page_at(request, limits[-1].row.name) if len(rows) > _LIMITS_ON_A_PAGE else None
        return self.page(
            "dashboard/usage/budgets.html",
            limits=sorted(limits, key=lambda limit: limit.row.kind),
            alerts=[
                (
                    alert,
                    budgets.holder_in_words(alert.ledger.holder),
                    budgets.amount_in_words(alert.ledger.meter, alert.cap),
                )
                for alert in budgets.recent_alerts(self.tenant, _ALERTS)
            ],
            page=Page([], following, is_newest_first=False),
        )


pages = [
    path("overview/", OverviewPage.as_view(), name="overview"),
    path("usage/", UsagePage.as_view(), name="usage"),
    path("usage/csv/", UsageFile.as_view(), name="usage_csv"),
    path("budgets/", BudgetsPage.as_view(), name="budgets"),
]
