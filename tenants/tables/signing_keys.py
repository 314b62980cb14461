"""The keys that sign a tenant's receipts and tokens."""

from typing import Any

from django.db import models
from django.db.models import Q

from tenants import vault
from tenants.tables.tenancy import Retirable, Tenant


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
