"""What a tenant configures. Write these only through tenants.actions."""

import hmac
from decimal import Decimal
from typing import Any, ClassVar, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from tenants import validators, vault
from tenants.policies.kinds import KINDS
from tenants.roles import REST_KEY_ROLES, Actor, Role
from tenants.scoping import TenantScoped


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(email=(username or "").lower())

    def create_user(self, email: str, password: str | None = None, *, is_operator: bool = False) -> "User":
        """Create a user. With no password, they sign in by a one-time link until they set one."""
        user = self.model(email=email.strip().lower(), is_operator=is_operator)
        user.set_password(password)
        user.full_clean()
        user.save()
        return user

    def create_superuser(self, email: str, password: str | None = None) -> "User":
        return self.create_user(email, password, is_operator=True)


class User(AbstractBaseUser):
    email = models.EmailField(unique=True)
    is_active = models.BooleanField(default=True)
    is_operator = models.BooleanField(default=False, help_text="Operators use the admin, for every tenant.")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    objects: ClassVar[UserManager] = UserManager()

    USERNAME_FIELD = EMAIL_FIELD = "email"

    @property
    def is_staff(self) -> bool:
        return self.is_operator

    def has_perm(self, perm: str, obj: object = None) -> bool:
        return self.is_active and self.is_operator

    def has_module_perms(self, app_label: str) -> bool:
        return self.is_active and self.is_operator


class Tenant(models.Model):
    slug = models.CharField(
        max_length=63,
        unique=True,
        validators=[validators.validate_slug],
        help_text="Part of the agents' URL and of every receipt, so it never changes.",
    )
    name = models.CharField(max_length=200, blank=True, validators=[validators.validate_printable])
    config_version = models.BigIntegerField(default=0, editable=False)
    sealed_journal_key = models.BinaryField()
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    objects: ClassVar[models.Manager["Tenant"]] = models.Manager()

    def __str__(self) -> str:
        return self.name or self.slug

    def journal_key(self) -> bytes:
        """The key that authenticates the heads of this tenant's sessions."""
        return vault.unseal(self.sealed_journal_key, f"journal key of {self.slug}")

    def set_journal_key(self, key: bytes) -> None:
        self.sealed_journal_key = vault.seal(key, f"journal key of {self.slug}")


def subject_key(journal_key: bytes, subject: str) -> str:
    """Stands for a subject wherever its name could not be erased later. Empty without a subject."""
    return subject and hmac.digest(journal_key, f"subject {subject}".encode(), "sha256")[:16].hex()


class Configured(TenantScoped):
    """Something whose changes go into the change log."""

    tenant = models.ForeignKey(Tenant, on_delete=models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    # What the change log calls this kind of thing.
    noun: ClassVar[str]

    class Meta:
        abstract = True

    def describe(self) -> dict[str, Any]:
        """This object as the change log records it: JSON, and never a secret."""
        raise NotImplementedError


class Retirable(Configured):
    """Evidence refers to it, so it is retired and never deleted."""

    retired_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        abstract = True

    @classmethod
    def active(cls, tenant: Tenant | int) -> models.QuerySet[Self]:
        return cls.of(tenant).filter(**{"retired_at": None})  # noqa: PIE804


def _unique_active_name(model: str) -> models.UniqueConstraint:
    return models.UniqueConstraint(
        fields=["tenant", "name"], condition=Q(retired_at=None), name=f"{model}_active_name"
    )


class Member(Configured):
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role.choices)

    noun = "member"

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "user"], name="member_once")]

    def __str__(self) -> str:
        return self.user.email

    def describe(self) -> dict[str, Any]:
        return {"email": self.user.email, "role": self.role}

    def as_actor(self) -> Actor:
        return Actor(self.user.email, self.tenant_id, self.role, user_id=self.user_id)


class BackendKind(models.TextChoices):
    OPENAI = "openai", "OpenAI (Chat and Responses)"
    OPENAI_CHAT = "openai-chat", "OpenAI-compatible (Chat only)"
    ANTHROPIC = "anthropic", "Anthropic"
    GEMINI = "gemini", "Gemini"
    MCP = "mcp", "MCP server"
    JSONRPC = "jsonrpc", "JSON-RPC tool server"
    AUTHZEN = "authzen", "AuthZEN decision point"


TOOL_KINDS = (BackendKind.MCP, BackendKind.JSONRPC)
# The kinds whose dialect the gateway speaks, and so the only ones that a model route may target.
SERVED_MODEL_KINDS = (BackendKind.OPENAI, BackendKind.OPENAI_CHAT)


class Backend(Retirable):
    name = models.CharField(max_length=64, validators=[validators.validate_name])
    kind = models.CharField(max_length=16, choices=BackendKind.choices)
    url = models.CharField(
        "URL",
        max_length=2000,
        validators=[validators.validate_backend_url],
        help_text="What the vendor's SDK takes as its base URL.",
    )
    api_key_env = models.CharField(
        max_length=200,
        blank=True,
        editable=False,
        help_text="The variable that the command line read the key from, kept for `export`.",
    )
    sealed_api_key = models.BinaryField(null=True, blank=True)

    noun = "backend"

    class Meta:
        constraints = [_unique_active_name("backend")]

    def __str__(self) -> str:
        return self.name

    @property
    def has_api_key(self) -> bool:
        return self.sealed_api_key is not None

    def api_key(self) -> str:
        if self.sealed_api_key is None:
            return ""
        return vault.unseal(self.sealed_api_key, self._key_context()).decode()

    def set_api_key(self, key: str) -> None:
        self.sealed_api_key = vault.seal(key.encode(), self._key_context()) if key else None

    def _key_context(self) -> str:
        return f"key of backend {self.name} of tenant {self.tenant_id}"

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "url": self.url,
            "api_key_env": self.api_key_env,
            "has_api_key": self.has_api_key,
        }


PRICE_PARTS = ("input", "cached_input", "cache_write", "output")
MAX_PRICE = 10_000


def _price_field(label: str) -> "models.DecimalField[Decimal | None, Decimal | None]":
    return models.DecimalField(
        label,
        max_digits=14,
        decimal_places=9,
        null=True,
        blank=True,
        validators=[MinValueValidator(0), MaxValueValidator(MAX_PRICE)],
        help_text="USD per million tokens.",
    )


class ModelRoute(Retirable):
    name = models.CharField(
        max_length=256,
        validators=[validators.validate_model_name],
        help_text="What agents ask for. A * matches any run of characters.",
    )
    price_input = _price_field("input price")
    price_cached_input = _price_field("cached input price")
    price_cache_write = _price_field("cache write price")
    price_output = _price_field("output price")

    noun = "model"

    class Meta:
        constraints = [_unique_active_name("route")]

    def __str__(self) -> str:
        return self.name

    @property
    def price(self) -> dict[str, Decimal] | None:
        """The parts of the price that are set, or None where the catalogue decides."""
        parts = {part: getattr(self, f"price_{part}") for part in PRICE_PARTS}
        return {part: value for part, value in parts.items() if value is not None} or None

    def describe(self) -> dict[str, Any]:
        price = self.price
        return {
            "name": self.name,
            "targets": [
                {"backend": target.backend.name, "model": target.model} for target in self.targets.all()
            ],
            "price": price and {part: f"{value.normalize():f}" for part, value in price.items()},
        }


class RouteTarget(models.Model):
    route = models.ForeignKey(ModelRoute, on_delete=models.CASCADE, related_name="targets")
    backend = models.ForeignKey(Backend, on_delete=models.PROTECT, related_name="targets")
    model = models.CharField(
        max_length=256,
        blank=True,
        validators=[validators.validate_model_name],
        help_text="The backend's name for the model. Empty keeps the caller's.",
    )

    objects: ClassVar[models.Manager["RouteTarget"]] = models.Manager()

    class Meta:
        # Targets are always rewritten together, so their ids are the fallback order.
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.backend.name}/{self.model}" if self.model else self.backend.name


class Agent(Retirable):
    name = models.CharField(max_length=64, validators=[validators.validate_name])
    backends = models.ManyToManyField(
        Backend, blank=True, related_name="agents", help_text="The tool backends that it may use."
    )
    allow_unsigned = models.BooleanField(default=False)
    team = models.CharField(
        max_length=64,
        blank=True,
        default="",
        validators=[validators.validate_name],
        help_text="Agents of one team share the budgets and rates that are per team.",
    )

    noun = "agent"

    class Meta:
        constraints = [_unique_active_name("agent")]

    def __str__(self) -> str:
        return self.name

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "backends": sorted(backend.name for backend in self.backends.all()),
            "allow_unsigned": self.allow_unsigned,
        } | ({"team": self.team} if self.team else {})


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
        constraints = [_unique_active_name("policy")]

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


class Key(Retirable):
    """Only the hash is stored. Retiring a key revokes it."""

    hash = models.CharField(max_length=64, unique=True, editable=False)
    hint = models.CharField(max_length=16, editable=False)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.hint


class AgentKey(Key):
    agent = models.ForeignKey(Agent, on_delete=models.PROTECT, related_name="keys")
    subject = models.CharField(
        max_length=256,
        blank=True,
        validators=[validators.validate_printable],
        help_text="The person or customer that calls with this key are made for.",
    )
    scopes = models.JSONField(default=list, blank=True)

    noun = "agent key"

    def describe(self) -> dict[str, Any]:
        # The subject's name must stay erasable, and the change log is not.
        return {
            "id": self.pk,
            "agent": self.agent.name,
            "scopes": self.scopes,
            "has_subject": bool(self.subject),
        }


class RestKey(Key):
    role = models.CharField(max_length=16, choices=REST_KEY_ROLES)
    created_by = models.ForeignKey(
        User,
        on_delete=models.PROTECT,
        null=True,
        blank=True,
        editable=False,
        related_name="+",
        help_text="The person who made it; empty for the command line.",
    )

    noun = "REST key"

    class Meta:
        verbose_name = "REST key"

    def describe(self) -> dict[str, Any]:
        return {"id": self.pk, "role": self.role}

    def as_actor(self) -> Actor:
        return Actor(f"REST key {self.hint}", self.tenant_id, self.role, user_id=self.created_by_id)


class SigningKey(Retirable):
    """An Ed25519 key pair. A retired one signs nothing more and stays published."""

    class Purpose(models.TextChoices):
        RECEIPT = "receipt"
        TOKEN = "token"

    purpose = models.CharField(max_length=16, choices=Purpose.choices)
    kid = models.CharField("key id", max_length=64, unique=True)
    public_key = models.CharField(max_length=64, help_text="In base64url, as a JWK's x.")
    sealed_seed = models.BinaryField()

    noun = "signing key"

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "purpose"], condition=Q(retired_at=None), name="signing_key_one_active"
            )
        ]

    def __str__(self) -> str:
        return self.kid

    def seed(self) -> bytes:
        return vault.unseal(self.sealed_seed, self._seed_context())

    def set_seed(self, seed: bytes) -> None:
        self.sealed_seed = vault.seal(seed, self._seed_context())

    def _seed_context(self) -> str:
        return f"{self.purpose} key {self.kid} of tenant {self.tenant_id}"

    def describe(self) -> dict[str, Any]:
        return {"kid": self.kid, "purpose": self.purpose, "public_key": self.public_key}

    @classmethod
    def jwks(cls, tenant: Tenant | int, purpose: str) -> dict[str, Any]:
        """The tenant's public keys of one purpose, retired ones included."""
        return {
            "keys": [
                {"kty": "OKP", "crv": "Ed25519", "use": "sig", "kid": key.kid, "x": key.public_key}
                for key in cls.of(tenant).filter(purpose=purpose).order_by("id")
            ]
        }


class AddressAllowance(Configured):
    """An operator's permission for one tenant to reach one private host and port."""

    host = models.CharField(max_length=253, help_text="As the backend's URL spells it.")
    port = models.PositiveIntegerField(validators=[MinValueValidator(1), MaxValueValidator(65535)])

    noun = "address allowance"

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "host", "port"], name="allowance_once")]

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def describe(self) -> dict[str, Any]:
        return {"host": self.host, "port": self.port}


class Change(TenantScoped):
    """One object's change. Replaying a tenant's changes up to a version rebuilds that version."""

    tenant = models.ForeignKey(Tenant, on_delete=models.PROTECT, related_name="+", db_index=False)
    version = models.BigIntegerField()
    time = models.DateTimeField(default=timezone.now)
    actor = models.CharField(max_length=300)
    kind = models.CharField(max_length=32)
    name = models.CharField(max_length=300)
    before = models.JSONField(null=True, blank=True)
    after = models.JSONField(null=True, blank=True)
    secret_changed = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["tenant", "id"], name="change_by_tenant")]

    def __str__(self) -> str:
        return f"{self.verb} {self.kind} {self.name}"

    @property
    def verb(self) -> str:
        return "added" if self.before is None else "removed" if self.after is None else "changed"
