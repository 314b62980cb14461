"""What a tenant configures. Write these only through tenants.actions."""

import hashlib
import hmac
from collections.abc import Iterable
from datetime import UTC
from decimal import Decimal
from typing import Any, ClassVar, Self

import msgspec
from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from tenants import pins, validators, vault  # noqa: F401 (Django finds the pins' model through this module)
from tenants.keys import key_hash
from tenants.policies.kinds import KINDS
from tenants.roles import REST_KEY_ROLES, Actor, Role
from tenants.scoping import TenantScoped
from tenants.tool_settings import ToolSettings


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> User:
        return self.get(email=(username or "").lower())

    def create_user(self, email: str, password: str | None = None, *, is_operator: bool = False) -> User:
        """Create a user. With no password, they sign in by a one-time link until they set one."""
        user = self.model(email=email.strip().lower(), is_operator=is_operator)
        user.set_password(password)
        user.full_clean()
        user.save()
        return user

    def create_superuser(self, email: str, password: str | None = None) -> User:
        return self.create_user(email, password, is_operator=True)


class User(AbstractBaseUser):
    email = models.EmailField(unique=True)
    is_active = models.BooleanField(default=True)
    is_operator = models.BooleanField(default=False, help_text="Operators use the admin, for every tenant.")
    is_confirmed = models.BooleanField(
        "address confirmed",
        default=True,
        db_default=True,
        editable=False,
        help_text="Not if the account was made from a copied invitation link, which its inviter also saw.",
    )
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


class TenantManager(models.Manager["Tenant"]):
    """A deleted tenant is missing at once, though its rows take a while to go."""

    def get_queryset(self) -> models.QuerySet[Tenant]:
        return super().get_queryset().filter(is_deleted=False)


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
    is_deleted = models.BooleanField(default=False, db_default=False, editable=False)

    objects: ClassVar[TenantManager] = TenantManager()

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


def revocable_name(subject: str) -> str:
    """Providers and people spell an email address in any case, and a revocation must find them all."""
    return subject.lower() if "@" in subject else subject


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


def _read_content_field() -> models.BooleanField[bool | None, bool | None]:
    return models.BooleanField(
        null=True, blank=True, help_text="May read prompts and replies. Empty leaves that to the role."
    )


def _overruling(read_content: bool | None) -> dict[str, Any]:
    return {} if read_content is None else {"read_content": read_content}


class Member(Configured):
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role.choices)
    read_content = _read_content_field()
    inviter_lacked = models.JSONField(
        null=True, blank=True, editable=False, help_text="Permissions that wait for a confirmed address."
    )

    noun = "member"

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "user"], name="member_once")]

    def __str__(self) -> str:
        return self.user.email

    def describe(self) -> dict[str, Any]:
        return {"email": self.user.email, "role": self.role} | _overruling(self.read_content)

    def as_actor(self) -> Actor:
        return Actor(
            self.user.email, self.tenant_id, self.role, user_id=self.user_id, read_content=self.read_content
        )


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
    settings = models.JSONField(default=dict, blank=True, help_text="For a tool backend: a ToolSettings.")
    auth_version = models.IntegerField(
        default=0, editable=False, help_text="Raised when its URL or auth changes, which ends its tokens."
    )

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

    def tool_settings(self) -> ToolSettings:
        return msgspec.convert(self.settings, ToolSettings)

    def _key_context(self) -> str:
        return f"key of backend {self.name} of tenant {self.tenant_id}"

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "url": self.url,
            "api_key_env": self.api_key_env,
            "has_api_key": self.has_api_key,
            **self.settings,
        }


PRICE_PARTS = ("input", "cached_input", "cache_write", "output")
MAX_PRICE = 10_000


def _price_field(label: str) -> models.DecimalField[Decimal | None, Decimal | None]:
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

    objects: ClassVar[models.Manager[RouteTarget]] = models.Manager()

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
        constraints = [_unique_active_name("agent")]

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

    # The kind of its revocation.
    revoked_as: ClassVar[str]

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
    member = models.ForeignKey(
        User,
        on_delete=models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        help_text="Makes it a personal key: its subject is this member, and it ends with the membership.",
    )
    team = models.CharField(
        max_length=64,
        blank=True,
        default="",
        db_default="",
        validators=[validators.validate_name],
        help_text="Empty for the agent's team.",
    )
    expires_at = models.DateTimeField(null=True, blank=True, help_text="In UTC. Empty for never.")
    replaced_by = models.ForeignKey(
        "self", on_delete=models.PROTECT, null=True, blank=True, editable=False, related_name="+"
    )

    noun = "agent key"
    revoked_as = "key"

    def describe(self) -> dict[str, Any]:
        # The subject's name must stay erasable, and the change log is not.
        optional = {
            "personal": self.member_id is not None,
            "team": self.team,
            "expires_at": self.expires_at and self.expires_at.astimezone(UTC).isoformat(),
            "replaced_by": self.replaced_by_id,
        }
        return {
            "id": self.pk,
            "agent": self.agent.name,
            "scopes": self.scopes,
            "has_subject": bool(self.subject),
        } | {name: value for name, value in optional.items() if value}

    @classmethod
    def in_force(cls, tenant: Tenant | int) -> models.QuerySet[Self]:
        return cls.active(tenant).exclude(expires_at__lte=timezone.now())


class RestKey(Key):
    role = models.CharField(max_length=16, choices=REST_KEY_ROLES)
    read_content = _read_content_field()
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
    revoked_as = "rest_key"

    class Meta:
        verbose_name = "REST key"

    def describe(self) -> dict[str, Any]:
        return {"id": self.pk, "role": self.role} | _overruling(self.read_content)

    def as_actor(self) -> Actor:
        return Actor(
            f"REST key {self.hint}",
            self.tenant_id,
            self.role,
            user_id=self.created_by_id,
            rest_key_id=self.pk,
            read_content=self.read_content,
        )

    @classmethod
    def find(cls, secret: bytes) -> Self | None:
        usable = cls.unscoped.filter(hash=key_hash(secret), retired_at=None)
        # A key never outranks its creator, and a deactivated person may do nothing.
        return usable.exclude(created_by__is_active=False).select_related("tenant").first()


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
        constraints = [_unique_active_name("issuer")]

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


class Revocation(Configured):
    """Append-only. Snapshots hold none of these: admission looks tokens up by their marks."""

    class Kind(models.TextChoices):
        KEY = "key"
        REST_KEY = "rest_key", "REST key"
        TOKEN = "token"
        INSTANCE = "instance"
        SUBJECT = "subject"
        AGENT = "agent"

    kind = models.CharField(max_length=16, choices=Kind.choices)
    target = models.CharField(max_length=256, help_text="An id or name. A subject appears as a keyed digest.")
    issuer = models.CharField(
        max_length=2000, blank=True, help_text="Set if only its token of that id falls."
    )
    key_ids = models.JSONField("keys", default=list, blank=True, help_text="The keys that fell with it.")
    by = models.CharField(max_length=300)
    reason = models.CharField(
        max_length=500,
        blank=True,
        validators=[validators.validate_printable],
        help_text="For your own records. It is not in the receipt.",
    )
    mark = models.CharField(max_length=32, editable=False)
    cutoff = models.BigIntegerField(editable=False, help_text="Its time, in whole seconds as a JWT's iat.")
    receipt = models.JSONField(null=True, blank=True, editable=False, help_text="The gateway signs it.")

    noun = "revocation"

    class Meta:
        indexes = [
            models.Index(fields=["mark", "cutoff"], name="revocation_by_mark"),
            models.Index(fields=["id"], condition=Q(receipt__isnull=True), name="revocation_unsigned"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.target}"

    def describe(self) -> dict[str, Any]:
        return {"id": self.pk, "kind": self.kind, "target": self.target, "keys": self.key_ids}

    @staticmethod
    def mark_of(tenant_id: int, kind: str, target: str, issuer: str = "") -> str:
        """What a revocation and the tokens that it covers have in common."""
        return hashlib.sha256(f"{tenant_id}\n{kind}\n{target}\n{issuer}".encode()).hexdigest()[:32]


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

    @classmethod
    def covers(cls, tenant: Tenant | int, url: str) -> bool:
        host, port = validators.host_and_port(url)
        return cls.of(tenant).filter(host=host, port=port).exists()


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
        indexes = [
            models.Index(fields=["tenant", "id"], name="change_by_tenant"),
            models.Index(fields=["tenant", "kind", "name", "id"], name="change_by_object"),
        ]

    def __str__(self) -> str:
        return f"{self.verb} {self.kind} {self.name}"

    @property
    def verb(self) -> str:
        return "added" if self.before is None else "removed" if self.after is None else "changed"


# Django finds their models through this module.
from tenants import invitations, suspensions, webhooks  # noqa: E402, F401
