"""Sessions and receipts, read-only. Content is only on the dashboard, which logs who reads it."""

from typing import Any, ClassVar

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from controlplane.admin.endless import EndlessAdmin
from controlplane.dashboard.formats import dollars
from gateway.models import EVENT_BYTES, NOT_CLOSED, Event, Receipt, Session

EVENTS_SHOWN = 50


class EvidenceAdmin(EndlessAdmin):
    list_filter: ClassVar[tuple[Any, ...]] = ("tenant",)

    def view_on_site(self, obj: Any) -> str:
        return reverse("session", args=[obj.tenant.slug, obj.pk])


class SessionAdmin(EvidenceAdmin):
    fields = (
        *("id", "name", "tenant", "agent_name", "state", "stop_reason", "opened_at", "active_at"),
        *("event_count", "head", "model_calls", "refused_calls", "running_calls"),
        *("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens"),
        *("cost", "estimated", "unpriced", "uncertain"),
    )
    readonly_fields = fields
    list_display = ("name", "tenant", "agent_name", "state", "model_calls", "cost", "opened_at")
    filters_within_tenant = ("state",)
    prefetch = ("tenant", "agent")
    search_fields = ("name",)
    change_form_template = "admin/session.html"

    def get_queryset(self, request: HttpRequest) -> QuerySet[Session]:
        sessions, state = super().get_queryset(request), request.GET.get("state__exact", Session.State.CLOSED)
        # Spelled out, so that SQLite takes the partial index.
        return sessions if state == Session.State.CLOSED else sessions.filter(NOT_CLOSED)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        asked = request.GET.get("events", "")
        start = int(asked) if asked.isascii() and asked.isdigit() and len(asked) < 10 else 0
        later = Event.unscoped.filter(session=context["original"], seq__gte=start).order_by("seq")
        rows = list(later.values_list("seq", EVENT_BYTES)[: EVENTS_SHOWN + 1])
        context["events"] = [text.decode(errors="replace") for _, text in rows[:EVENTS_SHOWN]]
        context["next_event"] = rows[-1][0] if len(rows) > EVENTS_SHOWN else None
        return super().render_change_form(request, context, *args, **kwargs)

    @admin.display(description="agent")
    def agent_name(self, session: Session) -> str:
        return session.agent.name

    def cost(self, session: Session) -> str:
        flags = [flag for flag in ("estimated", "unpriced", "uncertain") if getattr(session, flag)]
        return dollars(session.cost_usd_nanos) + (f" ({', '.join(flags)})" if flags else "")


class ReceiptAdmin(EvidenceAdmin):
    fields = ("session", "tenant", "issued_at", "complete", "kid", "signed_payload")
    readonly_fields = fields
    list_display = ("__str__", "tenant", "complete", "issued_at")
    filters_within_tenant = ("complete",)

    def signed_payload(self, receipt: Receipt) -> str:
        return bytes(receipt.payload).decode()
