"""The programs that call through a tenant's endpoint."""

from collections.abc import Iterable
from typing import Any

from django.db import models

from tenants import validators
from tenants.tables.backends import Backend
from tenants.tables.tenancy import Retirable, unique_active_name


class Agent(Retirable):
    name = models.CharField(max_length=64, validators=[validators.validate_name])
    backends = models.ManyToManyField(
        Backend, blank=True, related_name="agents", help_text="The tool backends that it may use."
    )
    allow_unsigned = models.BooleanField(default=False)
    allow_personal_keys = models.BooleanField(
        default=False, db_default=False, help_text="Members may make their own keys for it."
    )
    team = models.CharField(
        max_length=64,
        blank=True,
        default="",
        validators=[validators.validate_name],
        help_text="Agents of one team share the budgets and rates that are per team.",
    )

    noun = "agent"

    class Meta:
        constraints = [unique_active_name("agent")]

    def __str__(self) -> str:
        return self.name

    def describe(self) -> dict[str, Any]:
        return self.describe_with(backend.name for backend in self.backends.all())

    def describe_with(self, backends: Iterable[str]) -> dict[str, Any]:
        optional = {"team": self.team, "allow_personal_keys": self.allow_personal_keys}
        return {
            "name": self.name,
            "backends": sorted(backends),
            "allow_unsigned": self.allow_unsigned,
        } | {name: value for name, value in optional.items() if value}
