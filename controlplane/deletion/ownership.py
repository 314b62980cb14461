"""Which rows belong to a tenant. It is read off the models, so that a new one cannot be missed."""

from functools import cache
from graphlib import TopologicalSorter
from typing import Any

from django.apps import apps
from django.db.models import Field, Model

from tenants.models import Tenant


@cache
def owned_models() -> list[type[Model]]:
    """Those with a tenant's id in a column of their own, each before any that it refers to."""
    owned = [model for model in _all_models() if _names_its_tenant(model)]
    referrers = {
        model: [key.model for key in references_to(model) if key.model in owned and key.model is not model]
        for model in owned
    }
    return list(TopologicalSorter(referrers).static_order())


@cache
def references_to(model: type[Model]) -> list[Field[Any, Any]]:
    keys = [key for each in _all_models() for key in each._meta.concrete_fields]
    return [key for key in keys if key.related_model is model]


def parts_of(model: type[Model]) -> list[Field[Any, Any]]:
    """The keys by which rows belong to a tenant only through one of these, as an event does."""
    return [
        key for key in references_to(model) if key.model is not model and not _names_its_tenant(key.model)
    ]


def _names_its_tenant(model: type[Model]) -> bool:
    return model is not Tenant and any(key.attname == "tenant_id" for key in model._meta.concrete_fields)


def _all_models() -> list[type[Model]]:
    return list(apps.get_models(include_auto_created=True))
