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
        if model._meta.is_composite_pk:
            rows = rows.order_by("pk")
        while keys := list(rows.values_list("pk", flat=True)[: self._sizes.setdefault(model, _FIRST_ROWS)]):
            for part in parts_of(model):
                yield from self._erase(part.model._base_manager.filter(**{f"{part.name}__in": keys}))
            seconds, size = self._delete(model, _batch_of(rows, keys)), self._sizes[model]
            self._sizes[model] = max(size // 2, 1) if seconds > _BATCH_SECONDS else min(size * 2, _MOST_ROWS)
            yield seconds

    def _delete(self, model: type[Model], batch: Any) -> float:
        with transaction.atomic():
            # First, so that two runs at once take turns and cannot deadlock.
            self._record.select_for_update().get()
            started = time.monotonic()
            for key in references_to(model):
                if key.model is model:
                    model._base_manager.filter(**{f"{key.name}__in": batch}).update(**{key.name: None})
            # `delete` would load the rows, and scan each table that could refer to them.
            removed = batch._raw_delete(batch.db)
            self._record.update(rows_removed=F("rows_removed") + removed)
            return time.monotonic() - started


def _batch_of(rows: QuerySet[Any], keys: list[Any]) -> QuerySet[Any]:
    if rows.model._meta.is_composite_pk:
        # A list of such keys would become a long chain of ORs, and a subquery a scan of the table.
        return rows.filter(pk__lte=keys[-1])
    batch: QuerySet[Any] = rows.model._base_manager.filter(pk__in=keys)
    return batch
