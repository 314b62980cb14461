"""Removes a deleted tenant's rows, in short transactions. What is left is all the state that it needs."""

import time
from collections.abc import Iterator
from typing import Any

from django.db import transaction
from django.db.models import F, Model, QuerySet

from controlplane.deletion.ownership import owned_models, parts_of, references_to
from tenants.models import Tenant
from tenants.suspensions import TenantDeletion

_FIRST_ROWS, _MOST_ROWS = 8, 500
# SQLite has one writer at a time, and calls wait behind each batch.
_BATCH_SECONDS = 0.02


class Eraser:
    def __init__(self, deletion: TenantDeletion) -> None:
        self._tenant_id = deletion.former_id
        self._record = TenantDeletion.objects.filter(pk=deletion.pk)
        # A row may be a few bytes or many megabytes, so each table's batches find their own size.
        self._sizes: dict[type[Model], int] = {}

    def batches(self) -> Iterator[float]:
        """Yields the seconds that each took. Stop at any time; once exhausted, nothing is left."""
        for model in owned_models():
            yield from self._erase(model._base_manager.filter(**{"tenant_id": self._tenant_id}))  # noqa: PIE804
        yield from self._erase(Tenant._base_manager.filter(pk=self._tenant_id))

    def _erase(self, rows: QuerySet[Any]) -> Iterator[float]:
        model, rows = rows.model, rows.order_by()
        while True:
            size = self._sizes.setdefault(model, _FIRST_ROWS)
            if model._meta.is_composite_pk:
                # A list of such keys would become a long chain of ORs.
                keys: Any = rows.values("pk")[:size] if rows.exists() else None
            else:
                keys = list(rows.values_list("pk", flat=True)[:size]) or None
            if keys is None:
                return
            for part in parts_of(model):
                yield from self._erase(part.model._base_manager.filter(**{f"{part.name}__in": keys}))
            seconds = self._delete(model, keys)
            self._sizes[model] = max(size // 2, 1) if seconds > _BATCH_SECONDS else min(size * 2, _MOST_ROWS)
            yield seconds

    def _delete(self, model: type[Model], keys: Any) -> float:
        table: Any = model._base_manager
        with transaction.atomic():
            # First, so that two runs at once take turns and cannot deadlock.
            self._record.select_for_update().get()
            started = time.monotonic()
            for key in references_to(model):
                if key.model is model:
                    table.filter(**{f"{key.name}__in": keys}).update(**{key.name: None})
            # `delete` would load the rows, and scan each table that could refer to them.
            removed = table.filter(pk__in=keys)._raw_delete(table.db)
            self._record.update(rows_removed=F("rows_removed") + removed)
            return time.monotonic() - started
