"""Gives every table a row, whatever its model, so that a test of all tables covers new ones too."""

import itertools
from datetime import timedelta
from uuid import uuid4

from django.apps import apps
from django.db import models
from django.utils import timezone

from tenants.models import Tenant

_numbers = itertools.count(1000)


def planted_text(model, column):
    return f"~{model._meta.model_name}.{column.name}~"


def plant(tenant, only=None):
    """One new row for each model, with `planted_text` in its texts and bytes. Returns them by model."""
    rows = {Tenant: tenant}

    def row_of(model):
        if model not in rows:
            columns = [each for each in model._meta.concrete_fields if each is not model._meta.auto_field]
            row = model(**{each.name: value_of(model, each) for each in columns})
            (rows[model],) = model._base_manager.bulk_create([row])
        return rows[model]

    def value_of(model, column):
        if column.is_relation:
            return None if column.related_model is model else row_of(column.related_model)
        if column.name == "tenant_id":
            return tenant.pk
        if column.choices:
            return column.choices[0][0]
        number = next(_numbers)
        text = f"{planted_text(model, column)}{number}"
        kinds = {
            models.BooleanField: False,
            models.DateTimeField: timezone.now() - timedelta(days=30),
            models.DateField: timezone.now().date(),
            (models.IntegerField, models.DecimalField, models.FloatField): number,
            models.UUIDField: uuid4(),
            models.BinaryField: text.encode(),
            models.JSONField: {"text": text},
            models.GenericIPAddressField: "127.0.0.1",
            models.Field: text[-(column.max_length or 0) :],
        }
        return next(value for kind, value in kinds.items() if isinstance(column, kind))

    for model in only or apps.get_models(include_auto_created=True):
        row_of(model)
    return rows
