"""Form fields that choose among backends or agents, whose names repeat from tenant to tenant."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from tenants.actions.editing import Edit
from tenants.models import Agent, Backend


class Choice(forms.ModelChoiceField[Any]):
    def label_from_instance(self, obj: Agent | Backend) -> str:
        return f"{obj.tenant.slug} / {obj.name}"


class MultipleChoice(forms.ModelMultipleChoiceField[Any], Choice):
    pass


def active(model: type[Agent | Backend], **filters: Any) -> QuerySet[Any]:
    found: QuerySet[Any] = model.unscoped.filter(retired_at=None, **filters)
    return found.select_related("tenant").order_by("tenant__slug", "name")


def backend_name(edit: Edit, backend: Backend, field: str) -> str:
    """Actions take names, and would read another tenant's backend as this tenant's of the same name."""
    if backend.tenant_id != edit.tenant.pk:
        raise ValidationError({field: f'The backend "{backend}" belongs to {backend.tenant.slug}.'})
    return backend.name
