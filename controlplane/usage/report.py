"""Use over a range of days, in groups. The page, REST and the CSV all ask with the same form."""

import csv
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.http import content_disposition_header

from controlplane.dashboard.paging import PAGE_SIZE, BadCursor, Page, page_at
from controlplane.usage.counting import MAX_NAME_LENGTH
from controlplane.usage.figures import MAX_DAYS, Figures, total
from controlplane.usage.reading import Stretch, both_kinds
from controlplane.usage.tables import DAY, Dimension
from tenants.models import Tenant

NAMED = (Dimension.AGENT.value, Dimension.MODEL.value, Dimension.TOOL.value)
GROUPINGS = ("day", *NAMED)
DEFAULT_DAYS = 30
RANKED_BY = ("cost_usd_nanos", "model_calls", "tool_calls", "refusals")
_EPOCH = date(1970, 1, 1)
# At the start of the text, or after anything that can end a cell.
_FORMULA_START = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]{0,256}[-=+@\uff0d\uff1d\uff0b\uff20])""")
_CSV_COUNTS = (
    "model_calls",
    "tool_calls",
    "refusals",
    "errors",
    "input_tokens",
    "cached_input_tokens",
    "cache_write_tokens",
    "output_tokens",
)


class Question(forms.Form):
    by = forms.ChoiceField(choices=[(name, name) for name in GROUPINGS], required=False)
    since = forms.DateField(required=False, input_formats=["%Y-%m-%d"])
    until = forms.DateField(required=False, input_formats=["%Y-%m-%d"])
    agent = forms.CharField(required=False, max_length=MAX_NAME_LENGTH, strip=False)
    model = forms.CharField(required=False, max_length=MAX_NAME_LENGTH, strip=False)
    tool = forms.CharField(required=False, max_length=MAX_NAME_LENGTH, strip=False)

    def clean(self) -> dict[str, Any]:
        asked = self.cleaned_data
        if self.errors:
            return asked
        asked["by"] = asked["by"] or "day"
        until = asked["until"] = asked["until"] or datetime.now(UTC).date()
        earliest = date.fromordinal(max(until.toordinal() - DEFAULT_DAYS + 1, 1))
        since = asked["since"] = asked["since"] or earliest
        if since > until:
            raise forms.ValidationError({"since": "The first day is after the last."})
        if (until - since).days >= MAX_DAYS:
            raise forms.ValidationError({"since": f"A range has at most {MAX_DAYS} days."})
        chosen = [dimension for dimension in NAMED if asked[dimension]]
        if chosen and (len(chosen) > 1 or asked["by"] != "day"):
            raise forms.ValidationError({chosen[-1]: "Choose one agent, model or tool, and group by day."})
        asked["only"] = (chosen[0], asked[chosen[0]]) if chosen else None
        return asked


class _Dollars(Decimal):
    """A number to the CSV writer, and never one with an exponent."""

    def __str__(self) -> str:
        return f"{self:f}"


class Group(NamedTuple):
    # A name, or a day.
    name: str
    figures: Figures


class Report:
    def __init__(self, tenant: Tenant, subject_key: str | None, question: Question) -> None:
        asked = question.cleaned_data
        self.by, self.only = asked["by"], asked["only"]
        self.since, self.until = asked["since"], asked["until"]
        self._slug = tenant.slug
        start, end = (self.since - _EPOCH).days * DAY, ((self.until - _EPOCH).days + 1) * DAY
        self._stretch = Stretch(tenant.pk, subject_key, DAY, start, end)

    def groups(self, skip: int = 0, limit: int | None = None) -> list[Group]:
        """Days newest first, and names costliest first. Those with no use are left out."""
        wanted = slice(skip, limit and skip + limit)
        if self.by == "day":
            days = sorted(self._days().items(), reverse=True)[wanted]
            return [Group(str(_EPOCH + timedelta(seconds=start)), figures) for start, figures in days]
        sums = self._stretch.sums(self.by, RANKED_BY)
        names = sorted(sums, key=lambda name: (*_weight(sums[name]), name))[wanted]
        series = self._stretch.series(self.by, names if limit else None)
        return [Group(name, total(series[name].values())) for name in names]

    def page(self, request: HttpRequest, size: int = PAGE_SIZE) -> Page:
        """Its cursor is how many groups come before it."""
        try:
            skip = forms.IntegerField(min_value=0, max_value=10**9).clean(request.GET.get("cursor") or 0) or 0
        except forms.ValidationError:
            raise BadCursor from None
        groups: list[Any] = self.groups(skip, size + 1)
        following = page_at(request, skip + size) if len(groups) > size else None
        return Page(groups[:size], following, is_newest_first=False)

    def total(self) -> Figures:
        return total(self._days().values())

    def as_csv(self) -> HttpResponse:
        name = f"{self._slug}-usage-by-{self.by}-{self.since}-to-{self.until}.csv"
        response = HttpResponse(content_type="text/csv; charset=utf-8")
        response["Content-Disposition"] = content_disposition_header(True, name) or ""
        # Quoted, since a spreadsheet may also split at a semicolon or a tab.
        writer = csv.writer(response, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow([self.by, *_CSV_COUNTS, "cost_usd", "estimated", "unpriced", "p50_ms", "p95_ms"])
        for label, figures in self.groups():
            writer.writerow(
                [
                    label if self.by == "day" else inert(label),
                    *(getattr(figures, count) for count in _CSV_COUNTS),
                    _Dollars(f"{figures.cost_usd_nanos}e-9"),
                    *(figures.estimated, figures.unpriced, figures.p50_ms, figures.p95_ms),
                ]
            )
        return response

    def _days(self) -> dict[int, Figures]:
        if self.only:
            return self._stretch.series(self.only[0], [self.only[1]])[self.only[1]]
        kinds = self._stretch.series(Dimension.KIND)
        return kinds[self.by] if self.by in (Dimension.MODEL, Dimension.TOOL) else both_kinds(kinds)


def inert(text: str) -> str:
    """Text that no spreadsheet runs, even one that splits the cell despite its quotes."""
    return _FORMULA_START.sub(r"\1'", text)


def _weight(figures: Figures) -> tuple[int, int, int]:
    return -figures.cost_usd_nanos, -figures.calls, -figures.refusals
