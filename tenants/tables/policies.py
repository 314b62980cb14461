"""Policies as they are stored. tenants.policies reads their specs."""

from typing import Any

from django.db import models

from tenants import validators
from tenants.policies.kinds import KINDS
from tenants.tables.subjects import subject_key
from tenants.tables.tenancy import Retirable, unique_active_name


class Policy(Retirable):
    class Mode(models.TextChoices):
        ENFORCE = "enforce"
        OBSERVE = "observe"

    name = models.CharField(max_length=64, validators=[validators.validate_name])
    kind = models.CharField(max_length=16, choices=[(kind, kind) for kind in KINDS])
    mode = models.CharField(
        max_length=16,
        choices=Mode.choices,
        default=Mode.ENFORCE,
        help_text="A policy that observes only records what it would have done.",
    )
    agents = models.JSONField(default=list, blank=True, help_text="Names or patterns. Empty for every agent.")
    spec = models.JSONField(default=dict, blank=True)

    noun = "policy"

    class Meta:
        verbose_name_plural = "policies"
        constraints = [unique_active_name("policy")]

    def __str__(self) -> str:
        return self.name

    def describe(self) -> dict[str, Any]:
        spec = dict(self.spec)
        if spec.get("per") == "subject":
            # A subject's name must stay erasable, and the change log is not.
            key = self.tenant.journal_key()
            for field in spec.keys() & {"overrides", "top_ups"}:
                spec[field] = [
                    item | {"holder": subject_key(key, item["holder"])} if "holder" in item else item
                    for item in spec[field]
                ]
        return {"name": self.name, "kind": self.kind, "mode": self.mode, "agents": self.agents, **spec}
