"""Where a tenant's calls go, and the private addresses that they may reach."""

from typing import Any

import msgspec
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from tenants import validators, vault
from tenants.tables.tenancy import Configured, Retirable, Tenant, unique_active_name
from tenants.tool_settings import ToolSettings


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
        constraints = [unique_active_name("backend")]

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
