import django.db.models.deletion
import django.db.models.manager
from django.db import migrations, models

import gateway.models


class Migration(migrations.Migration):
    dependencies = [
        ("controlplane", "0001_initial"),
        ("tenants", "0005_control_plane"),
    ]

    operations = [
        migrations.CreateModel(
            name="Outbox",
            fields=[
                (
                    "webhook",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="outbox",
                        serialize=False,
                        to="tenants.webhook",
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(
                        db_index=True, help_text="When a worker should next look.", null=True
                    ),
                ),
                (
                    "holder",
                    models.TextField(
                        blank=True, help_text="Set while a worker sends. `due_at` then ends its turn."
                    ),
                ),
                ("attempted_at", models.DateTimeField(null=True)),
                (
                    "problem",
                    models.TextField(blank=True, help_text="Why the last attempt failed, if it did."),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", gateway.models.IdField(primary_key=True, serialize=False)),
                ("event", models.TextField()),
                ("payload", models.TextField(help_text="JSON. It holds no content and no subject's name.")),
                ("created_at", models.DateTimeField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(
                        help_text="Of the next attempt. Empty unless it is pending.", null=True
                    ),
                ),
                (
                    "is_gathering",
                    models.BooleanField(default=False, help_text="Never attempted, so more events can join."),
                ),
                ("failures", models.IntegerField(default=0, help_text="Since it was made or resent.")),
                ("attempts", models.JSONField(default=list, help_text="The latest ones, oldest first.")),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="tenants.webhook",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "indexes": [
                    models.Index(fields=["tenant", "id"], name="delivery_by_tenant"),
                    models.Index(fields=["tenant", "state", "id"], name="delivery_by_tenant_state"),
                    models.Index(fields=["webhook", "id"], name="delivery_by_webhook"),
                    models.Index(fields=["webhook", "state", "id"], name="delivery_by_state"),
                    models.Index(fields=["webhook", "event", "id"], name="delivery_by_event"),
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["webhook", "event", "due_at"],
                        name="delivery_due",
                    ),
                ],
            },
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
    ]
