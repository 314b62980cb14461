"""The identity providers that a tenant trusts."""

from typing import Any

from django.db import models

from tenants import validators
from tenants.tables.agents import Agent
from tenants.tables.subjects import subject_key
from tenants.tables.tenancy import Retirable, unique_active_name


def _claim_field(default: str, help_text: str) -> models.CharField[str, str]:
    return models.CharField(
        max_length=256,
        blank=True,
        default=default,
        validators=[validators.validate_printable],
        help_text=help_text,
    )


class Issuer(Retirable):
    """Which JWTs of an identity provider the tenant trusts, and for what."""

    class Use(models.TextChoices):
        TOKENS = "tokens", "Tokens: agents call with them"
        ASSERTIONS = "assertions", "Assertions: each is traded once for a token"

    name = models.CharField(max_length=64, validators=[validators.validate_name])
    issuer = models.CharField(
        max_length=2000, validators=[validators.validate_printable], help_text="The JWT's iss, exactly."
    )
    audience = models.CharField(
        max_length=2000, validators=[validators.validate_printable], help_text="What the JWT's aud must hold."
    )
    use = models.CharField(max_length=16, choices=Use.choices, default=Use.TOKENS)
    jwks_url = models.CharField(
        "JWKS URL",
        max_length=2000,
        blank=True,
        validators=[validators.validate_keys_url],
        help_text="With neither this nor a JWKS, the keys are found by OpenID Connect discovery.",
    )
    jwks = models.JSONField(
        "JWKS", null=True, blank=True, help_text="The public keys, for an issuer that cannot be reached."
    )
    agents = models.ManyToManyField(Agent, related_name="+", help_text="The agents that its JWTs may be.")
    scopes = models.JSONField(default=list, blank=True, help_text="The most that its JWTs may do.")
    required_claims = models.JSONField(
        default=dict,
        blank=True,
        help_text="For each claim, a pattern or a list of patterns that it must match.",
    )
    agent_claim = _claim_field("", "Names the agent. Needed with several agents.")
    subject_claim = _claim_field("sub", "Names the subject. Empty for no subject.")
    instance_claim = _claim_field("instance_id", "Names the agent's instance.")
    scope_claim = _claim_field("scope", "Narrows the scopes, if the JWT has it.")
    team_claim = _claim_field("", "Names the team. Empty for the agent's team.")
    qualify_subjects = models.BooleanField(
        default=True,
        help_text="Subjects are called NAME:SUBJECT, so that this issuer cannot speak for another's people.",
    )
    revision = models.IntegerField(default=0, editable=False, help_text="Tokens end when it rises.")

    noun = "issuer"
    # All that is configured, but for the agents.
    SETTINGS = (
        *("name", "issuer", "audience", "use", "jwks_url", "jwks", "scopes", "required_claims"),
        *("agent_claim", "subject_claim", "instance_claim", "scope_claim", "team_claim", "qualify_subjects"),
    )

    class Meta:
        constraints = [unique_active_name("issuer")]

    def __str__(self) -> str:
        return self.name

    def active_agents(self) -> list[Agent]:
        return sorted((agent for agent in self.agents.all() if agent.retired_at is None), key=str)

    def describe(self) -> dict[str, Any]:
        described = {name: getattr(self, name) for name in self.SETTINGS}
        if self.subject_claim in self.required_claims:
            # A subject's name must stay erasable, and the change log is not.
            hidden = subject_key(self.tenant.journal_key(), str(self.required_claims[self.subject_claim]))
            described["required_claims"] = self.required_claims | {self.subject_claim: hidden}
        return described | {"agents": [agent.name for agent in self.active_agents()]}
