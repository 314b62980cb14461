"""The read-only list of any model that has no admin of its own. A column is hidden until known to be safe."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.db import models
from django.http import HttpRequest
from django.urls import URLPattern

from controlplane.admin.endless import EndlessAdmin
from tenants.models import Configured, Tenant, User

Column = models.Field[Any, Any]

# None of these can hold a secret or content.
_PLAIN = (
    *(models.BooleanField, models.DateField, models.DecimalField, models.FloatField),
    *(models.IntegerField, models.UUIDField, models.ForeignKey),
)
# The text and JSON columns that are known to hold neither. Bytes are never shown.
SAFE_TEXTS = {
    "account.EmailAddress": ("email",),
    "admin.LogEntry": ("object_id", "object_repr"),
    "auth.Group": ("name",),
    "auth.Permission": ("name", "codename"),
    "contenttypes.ContentType": ("app_label", "model"),
    "controlplane.Archive": ("requested_by", "agent", "error"),
    "controlplane.ContentRead": ("reader", "detail"),
    "controlplane.Delivery": ("event",),
    "controlplane.Outbox": ("problem",),
    "controlplane.RecentOutcomes": ("backend", "marks", "problem"),
    "controlplane.Rollup": ("name",),
    "gateway.Approval": ("id", "tool", "session_name"),
    "gateway.BackendGrant": ("granted_by",),
    "gateway.BackendHealth": ("problem", "protocol"),
    "gateway.Claim": ("call", "session"),
    "gateway.FeedCursor": ("follower",),
    "gateway.Piece": ("digest",),
    "gateway.ToolList": ("digest",),
    "gateway.ToolVersion": ("name", "digest"),
    "socialaccount.SocialAccount": ("provider",),
    "socialaccount.SocialApp": ("provider", "provider_id", "name"),
    "tenants.AcceptedTool": ("name", "digest", "by"),
    "tenants.Invitation": ("email", "invited_by"),
    "tenants.RouteTarget": ("model",),
    "tenants.Webhook": ("name", "host", "events"),
}
# Where adding an s makes no word. Only the admin shows these.
_PLURALS = {
    "controlplane.CacheEntry": "cache entries",
    "controlplane.Outbox": "outboxes",
    "gateway.BackendHealth": "backends' health",
    "gateway.Mail": "mail between workers",
    "gateway.McpSession": "MCP sessions",
    "gateway.ResourceAddress": "resource addresses",
    "sessions.Session": "browser sessions",
}


def safe_columns(model: type[models.Model]) -> list[Column]:
    named = SAFE_TEXTS.get(model._meta.label, ())
    return [
        column
        for column in model._meta.concrete_fields
        if isinstance(column, _PLAIN) or column.choices or column.name in named
    ]


class TableAdmin(EndlessAdmin):
    """A row has no page of its own, whose address and title could give a secret away."""

    actions = None
    list_display_links = None
    list_fullwidth = True

    def __init__(self, model: type[models.Model], site: admin.AdminSite) -> None:
        super().__init__(model, site)
        model._meta.verbose_name_plural = _PLURALS.get(model._meta.label, model._meta.verbose_name_plural)
        self._columns = safe_columns(model)
        self.list_display = [_cell(column) for column in self._columns]

    def get_list_filter(self, request: HttpRequest) -> tuple[str, ...]:
        return ("tenant",) if _is_indexed_by_tenant(self.model) else ()

    def get_queryset(self, request: HttpRequest) -> models.QuerySet[Any]:
        rows: models.QuerySet[Any] = self.model._default_manager.only(*(each.name for each in self._columns))
        return rows.prefetch_related(*(each.name for each in self._columns if _is_shown_by_name(each)))

    def get_urls(self) -> list[URLPattern]:
        return [url for url in super().get_urls() if url.name and url.name.endswith("_changelist")]


def _is_shown_by_name(column: Column) -> bool:
    related = column.related_model
    return isinstance(related, type) and (
        issubclass(related, Tenant | User | Configured) or related._meta.label == "contenttypes.ContentType"
    )


def _is_indexed_by_tenant(model: type[models.Model]) -> bool:
    """Whether one tenant's rows can be read in the order of their keys, or are too few for that to matter."""
    in_order = ["tenant", model._meta.pk.name]
    return issubclass(model, Configured) or any(
        list(index.fields) == in_order and not index.condition for index in model._meta.indexes
    )


def _cell(column: Column) -> Any:
    # Any other related row stands as its key: its own text could say anything.
    if not column.is_relation or _is_shown_by_name(column):
        return column.name
    read: Callable[[models.Model], object] = lambda row: column.value_from_object(row)  # noqa: E731
    read.__name__ = column.attname
    return admin.display(description=column.verbose_name)(read)
