"""The journal's tables and run-time state. Only gateway.journal and gateway.identity write them.

Foreign keys here carry no database constraint and no index of their own: every row is on a call's
path, and nothing that they refer to is ever deleted.
"""

from typing import Any, ClassVar

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Q

from gateway.feed import tables as feed_tables  # noqa: F401
from gateway.mcp import tables  # noqa: F401 (Django finds models through this module)
from gateway.receipts import dsse
from gateway.receipts.receipt import PAYLOAD_TYPE
from tenants.models import Agent, AgentKey, Policy, Tenant
from tenants.scoping import TenantScoped


class IdField(models.UUIDField[Any, Any]):
    """A UUID that SQLite also keeps in its public, hyphenated form, so the journal's SQL converts nothing."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "uuid" if connection.vendor == "postgresql" else "char(36)"

    def get_db_prep_value(self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False) -> Any:
        return None if value is None else str(self.to_python(value))


class _Utf8Bytes(models.Func):
    template = "CAST(%(expressions)s AS BLOB)"
    output_field = models.BinaryField()

    def as_postgresql(self, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        return self.as_sql(compiler, connection, template="convert_to(%(expressions)s, 'UTF8')")


# The conditions of the lists' partial indexes. A query gets such an index by repeating its condition.
NAMED = Q(name_key__gt="")
HAS_SUBJECT = Q(subject_key__gt="")
HAS_REFUSALS = Q(refused_calls__gt=0) | Q(blocked_tool_calls__gt=0)
NOT_CLOSED = ~Q(state="closed")


class Session(TenantScoped):
    """Ids are UUIDv7, so ordering by id is ordering by age."""

    class State(models.TextChoices):
        OPEN = "open"
        CLOSING = "closing"
        CLOSED = "closed"
        QUARANTINED = "quarantined"

    id = IdField(primary_key=True)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    agent = models.ForeignKey(Agent, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    subject_key = models.TextField(blank=True)
    name = models.TextField(help_text="A one-shot session is named after its id.")
    name_key = models.TextField(blank=True, help_text="A digest of principal and name. Empty for a one-shot.")
    generation = models.IntegerField(help_text="How many sessions had this name before.")
    previous_id = IdField(null=True, blank=True, help_text="The session that this one succeeds.")
    secret = models.BinaryField(help_text="Content salts derive from it.")
    opened_at = models.DateTimeField()

    state = models.TextField(choices=State.choices)
    stop_reason = models.TextField(blank=True)
    active_at = models.DateTimeField(help_text="The time of the last event.")
    running_calls = models.IntegerField()
    event_count = models.IntegerField()
    head = models.TextField()
    head_mac = models.BinaryField()
    histories = models.BinaryField(help_text="Where recent calls' message lists can be picked up again.")

    # Running totals, for lists. A receipt's totals are recomputed from the events.
    model_calls = models.IntegerField()
    refused_calls = models.IntegerField()
    allowed_tool_calls = models.IntegerField(db_default=0)
    blocked_tool_calls = models.IntegerField(db_default=0)
    input_tokens = models.BigIntegerField()
    cached_input_tokens = models.BigIntegerField()
    cache_write_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cost_usd_nanos = models.BigIntegerField()
    estimated = models.BooleanField()
    unpriced = models.BooleanField()
    uncertain = models.BooleanField(help_text="Some call's outcome will never be known.")

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "id"], name="session_by_tenant"),
            models.Index(fields=["active_at"], condition=Q(state="open"), name="session_open"),
            models.Index(fields=["id"], condition=Q(state="closing"), name="session_closing"),
            # For lists. A plain one-shot session stays in only the first.
            models.Index(fields=["tenant", "agent", "id"], name="session_by_agent"),
            models.Index(
                fields=["tenant", "subject_key", "id"], condition=HAS_SUBJECT, name="session_by_subject"
            ),
            models.Index(fields=["tenant", "state", "id"], condition=NOT_CLOSED, name="session_by_state"),
            models.Index(fields=["tenant", "id"], condition=NAMED, name="session_named"),
            models.Index(fields=["tenant", "id"], condition=HAS_REFUSALS, name="session_refused"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["name_key", "generation"], condition=Q(name_key__gt=""), name="session_by_name"
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_one_shot(self) -> bool:
        return not self.name_key


class Event(models.Model):
    """Reach events through a session that was looked up within its tenant."""

    pk = models.CompositePrimaryKey("session_id", "seq")
    session = models.ForeignKey(
        Session, models.PROTECT, related_name="events", db_constraint=False, db_index=False
    )
    seq = models.IntegerField()
    text = models.TextField(help_text="The exact JSON that was hashed.")

    unscoped: ClassVar[models.Manager[Event]] = models.Manager()

    def __str__(self) -> str:
        return f"{self.session_id} #{self.seq}"


# An event's text as bytes, which can be read even where it is no longer valid UTF-8.
EVENT_BYTES = _Utf8Bytes("text")


class Piece(models.Model):
    """One piece of content, such as a message, stored once per session."""

    pk = models.CompositePrimaryKey("session_id", "digest")
    session = models.ForeignKey(
        Session, models.PROTECT, related_name="pieces", db_constraint=False, db_index=False
    )
    digest = models.TextField()
    data = models.BinaryField(help_text="JSON, with credentials redacted.")

    unscoped: ClassVar[models.Manager[Piece]] = models.Manager()

    def __str__(self) -> str:
        return self.digest


class Receipt(TenantScoped):
    """A receipt has its session's id."""

    session = models.OneToOneField(
        Session, models.PROTECT, primary_key=True, related_name="receipt", db_constraint=False
    )
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    issued_at = models.DateTimeField()
    complete = models.BooleanField()
    payload = models.BinaryField()
    kid = models.TextField("key id")
    signature = models.BinaryField()

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "session"], name="receipt_by_tenant"),
            models.Index(
                fields=["tenant", "session"], condition=Q(complete=False), name="receipt_incomplete"
            ),
        ]

    def __str__(self) -> str:
        return str(self.session_id)

    def envelope(self) -> dict[str, Any]:
        """The receipt as users get it."""
        return dsse.envelope(PAYLOAD_TYPE, bytes(self.payload), self.kid, bytes(self.signature))


class Lease(models.Model):
    """A gateway worker's proof of life."""

    id = IdField(primary_key=True)
    expires_at = models.DateTimeField()
    lapse_seen_at = models.DateTimeField(null=True, help_text="When the reconciler first found it expired.")

    objects: ClassVar[models.Manager[Lease]] = models.Manager()

    def __str__(self) -> str:
        return str(self.id)


class OpenCall(models.Model):
    """An admitted call that its worker has not settled. Settling deletes the row, so it happens once."""

    id = IdField(primary_key=True)
    session = models.ForeignKey(
        Session, models.PROTECT, related_name="+", db_constraint=False, db_index=False
    )
    lease_id = IdField(
        null=True, help_text="Empty once settled as uncertain: the row then waits for a late correction."
    )
    attempt = models.IntegerField()
    started_seq = models.IntegerField(help_text="The event that holds the attempt's intent.")
    holds = models.BinaryField(null=True, help_text="What the attempt holds on each ledger.")
    target = models.BinaryField(null=True, help_text="What was called, for the feed.")

    unscoped: ClassVar[models.Manager[OpenCall]] = models.Manager()

    def __str__(self) -> str:
        return str(self.id)


class KeyUse(models.Model):
    """When an agent key, or a token that came of it, was last used. It can be a minute behind."""

    key = models.OneToOneField(
        AgentKey, models.PROTECT, primary_key=True, related_name="use", db_constraint=False
    )
    at = models.DateTimeField()

    unscoped: ClassVar[models.Manager[KeyUse]] = models.Manager()

    def __str__(self) -> str:
        return str(self.key_id)


class SpentAssertion(models.Model):
    """An assertion that was traded for a token. The row goes once the assertion has expired."""

    mark = models.TextField(primary_key=True)
    expires_at = models.DateTimeField(db_index=True)

    unscoped: ClassVar[models.Manager[SpentAssertion]] = models.Manager()

    def __str__(self) -> str:
        return self.mark


class Ledger(TenantScoped):
    """One holder's count of one meter of a policy, in one period."""

    name = models.TextField(primary_key=True)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    policy = models.ForeignKey(Policy, models.PROTECT, related_name="+", db_constraint=False)
    meter = models.TextField()
    holder = models.TextField(help_text="A subject appears as its pseudonym.")
    period = models.TextField(blank=True, help_text="When the period began. Empty if there is none.")
    spent = models.BigIntegerField()
    held = models.BigIntegerField(help_text="Set aside for running calls.")
    cap = models.BigIntegerField(help_text="As it stood for the last call.")
    recent = models.BinaryField(help_text="For a rate: what was spent when, within its window.")
    alert_at = models.BinaryField(help_text="The percentages of the cap that raise an alert, a byte each.")

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "name"], name="ledger_by_tenant"),
            models.Index(fields=["tenant", "holder", "name"], name="ledger_by_holder"),
            models.Index(fields=["policy", "period", "name"], name="ledger_by_period"),
        ]

    def __str__(self) -> str:
        return self.name


class Alert(TenantScoped):
    """A budget reached one of its thresholds."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    ledger = models.ForeignKey(Ledger, models.PROTECT, related_name="+", db_constraint=False, db_index=False)
    time = models.DateTimeField()
    percent = models.IntegerField()
    spent = models.BigIntegerField()
    cap = models.BigIntegerField()

    class Meta:
        indexes = [models.Index(fields=["tenant", "id"], name="alert_by_tenant")]
        constraints = [models.UniqueConstraint(fields=["ledger", "cap", "percent"], name="alert_once")]

    def __str__(self) -> str:
        return f"{self.percent}% of {self.ledger_id}"
