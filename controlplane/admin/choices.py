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


class WithinTenant(forms.ModelForm[Any]):
    """Once its object exists, offers only what that object's tenant has."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            if self.instance.pk and isinstance(field, Choice) and field.queryset is not None:
                field.queryset = field.queryset.filter(tenant=self.instance.tenant_id)


def active(model: type[Agent | Backend], **filters: Any) -> QuerySet[Any]:
    found: QuerySet[Any] = model.unscoped.filter(retired_at=None, **filters)
    return found.select_related("tenant").order_by("tenant__slug", "name")


def name_of(edit: Edit, chosen: Agent | Backend, field: str) -> str:
    """Actions take names, and would read another tenant's object as this tenant's of the same name."""
    if chosen.tenant_id != edit.tenant.pk:
        raise ValidationError({field: f'The {chosen.noun} "{chosen}" belongs to {chosen.tenant.slug}.'})
    return chosen.name
