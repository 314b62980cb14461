"""The models that agents ask for, with their targets and prices."""

from decimal import Decimal
from typing import Any, ClassVar

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from tenants import validators
from tenants.tables.backends import Backend
from tenants.tables.tenancy import Retirable, unique_active_name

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
        constraints = [unique_active_name("route")]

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
