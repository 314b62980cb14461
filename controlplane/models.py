"""What signing in keeps in the database."""

from typing import ClassVar

from django.db import models

from controlplane import content_reads  # noqa: F401
from controlplane.archives import tables as archive_tables  # noqa: F401
from controlplane.usage import tables as usage_tables  # noqa: F401
from controlplane.webhooks import tables as webhook_tables  # noqa: F401
from tenants.models import User


class SignInLink(models.Model):
    """An unused one-time link. Using it deletes the row, so it works once."""

    token_hash = models.CharField(max_length=64, primary_key=True)
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()

    objects: ClassVar[models.Manager[SignInLink]] = models.Manager()

    def __str__(self) -> str:
        return f"Sign-in link of {self.user}"


class CacheEntry(models.Model):
    """The table of Django's database cache, as a model so that `migrate` alone creates it."""

    cache_key = models.CharField(max_length=255, primary_key=True)
    value = models.TextField()
    expires = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.cache_key
