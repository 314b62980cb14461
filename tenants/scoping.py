"""The base of every model that belongs to one tenant."""

from typing import TYPE_CHECKING, ClassVar, Self

from django.db import models

if TYPE_CHECKING:
    from tenants.models import Tenant


class TenantScoped(models.Model):
    """Has no `objects`: a query says `of(tenant)`, or says `unscoped` where a reader will see it."""

    unscoped: ClassVar[models.Manager[Self]] = models.Manager()

    class Meta:
        abstract = True

    @classmethod
    def of(cls, tenant: Tenant | int) -> models.QuerySet[Self]:
        return cls.unscoped.filter(**{"tenant": tenant})  # noqa: PIE804 (only subclasses have the field)
