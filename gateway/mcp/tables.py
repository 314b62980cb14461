"""The MCP gateway's run-time state. None of it raises a config version."""

from typing import ClassVar

from django.db import models

from tenants.models import Agent, Backend, Policy, Tenant
from tenants.scoping import TenantScoped

# The approvals that can expire. SQLite matches this form to its index, and would not match an IN.
UNSPENT = models.Q(state="pending") | models.Q(state="approved")


class McpSession(TenantScoped):
    """A client's session in a legacy revision."""

    id = models.TextField(primary_key=True)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    owner = models.TextField(help_text="Its principal, and the backend that its URL names.")
    client = models.TextField(help_text="JSON: its revision, capabilities and name.")
    log_level = models.TextField(blank=True)
    subscriptions = models.TextField(default="[]", help_text="JSON: the URIs of resources.")
    stream = models.TextField(
        blank=True, help_text="Stands for its newest GET stream, which ends the others."
    )
    revision = models.IntegerField(default=0, help_text="Raised by each change, so that workers notice.")
    active_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.id


class Mail(models.Model):
    """A message for whichever worker holds a call or a stream."""

    address = models.TextField(db_index=True)
    sealed = models.BinaryField()
    sent_at = models.DateTimeField()

    unscoped: ClassVar[models.Manager[Mail]] = models.Manager()

    def __str__(self) -> str:
        return self.address


class Claim(models.Model):
    """One way to recognise a retry of a tool call that was forwarded."""

    mark = models.TextField(primary_key=True, help_text="A keyed digest of what a retry repeats.")
    request = models.TextField(help_text="A keyed digest of principal, tool and arguments.")
    call = models.TextField()
    session = models.TextField()
    expires_at = models.BigIntegerField(db_index=True, help_text="In seconds since the epoch.")
    outcome = models.BinaryField(null=True, help_text="Sealed. Empty while it is unknown.")

    unscoped: ClassVar[models.Manager[Claim]] = models.Manager()

    def __str__(self) -> str:
        return self.mark


class Approval(TenantScoped):
    """A request that a person allow one call: these arguments, from this principal, once."""

    class State(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        DENIED = "denied"
        USED = "used"
        WITHDRAWN = "withdrawn"

    id = models.TextField(primary_key=True)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    policy = models.ForeignKey(Policy, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    request = models.TextField(db_index=True, help_text="A keyed digest of principal, tool and arguments.")
    subject_key = models.TextField(blank=True)
    tool = models.TextField()
    session_name = models.TextField(blank=True, help_text="Of the call that asked first.")
    sealed = models.BinaryField(null=True, help_text="Subject and arguments. Dropped a while after its end.")
    asked_at = models.DateTimeField()
    state = models.TextField(choices=State.choices, default=State.PENDING)
    expires_at = models.DateTimeField(db_index=True, help_text="When its present state ends.")
    decided_by = models.ForeignKey(
        "tenants.User", models.PROTECT, null=True, related_name="+", db_constraint=False, db_index=False
    )
    decided_at = models.DateTimeField(null=True)
    decider_unconfirmed = models.BooleanField(default=False, db_default=False)
    reason = models.TextField(blank=True, help_text="Redacted, as events hold it.")
    last_change = models.BigIntegerField(default=0, help_text="The tenant's newest when it was decided.")
    withdrawn_by = models.TextField(blank=True, default="", db_default="")

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "id"], name="approval_by_tenant"),
            models.Index(fields=["tenant", "state", "expires_at"], name="approval_by_state"),
            models.Index(fields=["tenant", "state", "id"], name="approval_by_state_and_age"),
            models.Index(fields=["policy", "id"], name="approval_by_policy"),
            models.Index(fields=["agent", "id"], name="approval_by_agent"),
            models.Index(fields=["policy", "state", "id"], name="approval_by_policy_state"),
            models.Index(fields=["agent", "state", "id"], name="approval_by_agent_state"),
            models.Index(fields=["tenant", "id"], condition=UNSPENT, name="approval_unspent"),
            models.Index(
                fields=["expires_at"], condition=models.Q(sealed__isnull=False), name="approval_with_content"
            ),
        ]

    def __str__(self) -> str:
        return self.id


class BackendSession(models.Model):
    """A session with a backend, which any worker may use for the same client."""

    key = models.TextField(primary_key=True, help_text="A digest of backend, principal and client.")
    backend = models.ForeignKey(Backend, models.PROTECT, related_name="+", db_constraint=False)
    sealed = models.BinaryField(help_text="Its id, and what the backend said of itself.")
    mark = models.TextField(help_text="A digest of its id, by which one renewal wins.")
    log_level = models.TextField(blank=True)
    subscriptions = models.JSONField(default=list, help_text="The URIs of resources.")
    used_at = models.DateTimeField(db_index=True)

    unscoped: ClassVar[models.Manager[BackendSession]] = models.Manager()

    def __str__(self) -> str:
        return self.key


class BackendHealth(TenantScoped):
    """Whether a tool backend answered when it was last asked, and why not."""

    backend = models.OneToOneField(
        Backend, models.PROTECT, primary_key=True, related_name="health", db_constraint=False
    )
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False)
    problem = models.TextField(blank=True, help_text="Empty while it is up. It names no credential.")
    since = models.DateTimeField()
    protocol = models.TextField(blank=True, help_text="The revision that it speaks.")

    def __str__(self) -> str:
        return self.problem or "up"


class BackendGrant(TenantScoped):
    """The tokens that an admin's consent gave for a backend."""

    backend = models.OneToOneField(
        Backend, models.PROTECT, primary_key=True, related_name="grant", db_constraint=False
    )
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False)
    auth_version = models.IntegerField(help_text="The backend's at the time. Under another, this is void.")
    sealed = models.BinaryField(null=True, help_text="Empty once the authorization server has ended it.")
    revision = models.TextField(help_text="New with each set of tokens.")
    refreshing_until = models.DateTimeField(null=True, help_text="One worker refreshes, and the others wait.")
    granted_by = models.TextField()
    granted_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.revision


class ConsentRequest(TenantScoped):
    """An admin has gone to an authorization server, and has not come back yet."""

    state = models.TextField(primary_key=True, help_text="A digest of the state and of who was signed in.")
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    backend = models.ForeignKey(Backend, models.PROTECT, related_name="+", db_constraint=False)
    auth_version = models.IntegerField()
    sealed = models.BinaryField()
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.state


class ToolList(TenantScoped):
    """What the workers have seen of a backend's lists."""

    backend = models.OneToOneField(
        Backend, models.PROTECT, primary_key=True, related_name="tool_list", db_constraint=False
    )
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False)
    revision = models.BigIntegerField(default=0, help_text="Raised by each change, so that workers notice.")
    digest = models.TextField(blank=True, help_text="Of its latest list of tools. Empty before the baseline.")
    listed_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.digest


class ToolVersion(TenantScoped):
    """One definition that a backend has given for a tool."""

    class Origin(models.TextChoices):
        BASELINE = "baseline"
        NEW = "new"
        CHANGED = "changed"

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False)
    backend = models.ForeignKey(
        Backend, models.PROTECT, related_name="+", db_constraint=False, db_index=False
    )
    name = models.TextField()
    digest = models.TextField(help_text="The SHA-256 of the definition.")
    definition = models.TextField(help_text="JSON, with sorted keys and no spaces.")
    size = models.IntegerField()
    origin = models.TextField(choices=Origin.choices)
    first_seen = models.DateTimeField()
    last_seen = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["backend", "digest"], name="tool_version_once")]
        indexes = [
            models.Index(fields=["backend", "name"], name="tool_version_by_name"),
            models.Index(fields=["backend", "origin", "last_seen"], name="tool_version_by_origin"),
        ]

    def __str__(self) -> str:
        return self.name


class ResourceAddress(models.Model):
    """A URI or template that a backend has listed, or pointed to in a result."""

    backend = models.ForeignKey(
        Backend, models.PROTECT, related_name="+", db_constraint=False, db_index=False
    )
    mark = models.TextField(help_text="A keyed digest of it, since a URI may name a person.")
    template = models.TextField(blank=True, help_text="Empty for a URI.")
    seen_at = models.DateTimeField()

    unscoped: ClassVar[models.Manager[ResourceAddress]] = models.Manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["mark", "backend"], name="resource_address_once")]
        indexes = [
            models.Index(fields=["backend", "seen_at"], name="resource_address_by_age"),
            models.Index(fields=["backend"], condition=~models.Q(template=""), name="resource_templates"),
        ]

    def __str__(self) -> str:
        return self.mark
