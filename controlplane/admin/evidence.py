"""Sessions and receipts, read-only. Their events and content are on the dashboard."""

from typing import Any

from django.contrib import admin
from django.urls import reverse
from unfold.paginator import InfinitePaginator

from controlplane.admin.base import BaseAdmin
from controlplane.dashboard.formats import dollars
from gateway.models import Receipt, Session


class EvidenceAdmin(BaseAdmin):
    # These tables are too long to count, or to sort by anything but their key.
    paginator = InfinitePaginator
    show_full_result_count = False
    sortable_by = ()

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
    list_filter = ("tenant", "state")
    list_select_related = ("tenant", "agent")
    search_fields = ("name",)
    ordering = ("-id",)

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
    list_filter = ("tenant", "complete")
    list_select_related = ("tenant",)
    ordering = ("-session_id",)

    def signed_payload(self, receipt: Receipt) -> str:
        return bytes(receipt.payload).decode()
