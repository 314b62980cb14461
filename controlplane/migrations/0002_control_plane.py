import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.db import migrations, models

import gateway.models


class Migration(migrations.Migration):
    dependencies = [
        ("controlplane", "0001_initial"),
        ("tenants", "0005_control_plane"),
    ]

    operations = [
        migrations.CreateModel(
            name="RollupProgress",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "revision",
                    models.BigIntegerField(
                        default=0, help_text="Raised by each write, so that only one run wins."
                    ),
                ),
                (
                    "backfill_before",
                    models.DateTimeField(
                        help_text="When the feed began. Empty once the earlier events are counted.", null=True
                    ),
                ),
                ("backfill_session", models.TextField(default="00000000-0000-0000-0000-000000000000")),
                ("backfill_seq", models.IntegerField(default=-1)),
            ],
            options={
                "verbose_name_plural": "rollup progress",
            },
        ),
        migrations.CreateModel(
            name="Archive",
            fields=[
                ("id", gateway.models.IdField(primary_key=True, serialize=False)),
                ("requested_by", models.TextField()),
                ("requested_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(db_index=True)),
                ("since", models.DateField()),
                ("until", models.DateField()),
                ("agent", models.TextField(blank=True, help_text="Empty for all agents.")),
                ("content", models.BooleanField()),
                (
                    "state",
                    models.TextField(
                        choices=[("building", "Building"), ("ready", "Ready"), ("failed", "Failed")],
                        default="building",
                    ),
                ),
                ("error", models.TextField(blank=True)),
                (
                    "sessions",
                    models.IntegerField(
                        blank=True, help_text="Empty until they have been counted.", null=True
                    ),
                ),
                ("bundles", models.IntegerField(default=0)),
                ("without_receipt", models.IntegerField(default=0)),
                ("size", models.BigIntegerField(default=0)),
                ("checkpoint", models.BinaryField(default=b"", help_text="Where building goes on.")),
                (
                    "builder",
                    models.TextField(blank=True, help_text="The one run of the task that may write to it."),
                ),
                ("claimed_until", models.DateTimeField()),
                (
                    "tries",
                    models.IntegerField(default=0, help_text="Runs that began since the last checkpoint."),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="tenants.tenant"
                    ),
                ),
            ],
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="ArchivePart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("section", models.SmallIntegerField()),
                ("number", models.IntegerField()),
                ("data", models.BinaryField()),
                (
                    "archive",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="controlplane.archive",
                    ),
                ),
            ],
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="ContentRead",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("time", models.DateTimeField(default=django.utils.timezone.now)),
                ("reader", models.TextField(help_text="A person or a REST key, named as in the change log.")),
                (
                    "session_id",
                    gateway.models.IdField(
                        blank=True, help_text="Empty where many sessions were read.", null=True
                    ),
                ),
                (
                    "via",
                    models.TextField(
                        choices=[
                            ("timeline", "Timeline"),
                            ("piece", "Stored message"),
                            ("bundle", "Bundle"),
                            ("archive", "Archive"),
                            ("approval", "Approval's arguments"),
                            ("trial", "Trial of a policy"),
                        ]
                    ),
                ),
                (
                    "detail",
                    models.TextField(blank=True, help_text="A message's digest, or what an archive covers."),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="tenants.tenant",
                    ),
                ),
            ],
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
                ("first_attempt_at", models.DateTimeField(null=True)),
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
            },
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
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
            name="RecentOutcomes",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("backend", models.TextField()),
                (
                    "marks",
                    models.TextField(
                        help_text="Oldest first: + for an answer, - for a fault of the backend."
                    ),
                ),
                ("last_at", models.DateTimeField()),
                ("problem", models.TextField(blank=True, help_text="The newest fault.")),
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
            ],
            options={
                "verbose_name_plural": "recent outcomes",
            },
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "subject_key",
                    models.TextField(
                        blank=True, help_text="A member's own use. Empty for the whole tenant's."
                    ),
                ),
                ("span", models.IntegerField(help_text="In seconds.")),
                (
                    "dimension",
                    models.TextField(
                        choices=[("agent", "Agent"), ("model", "Model"), ("tool", "Tool"), ("kind", "Kind")]
                    ),
                ),
                ("start", models.BigIntegerField(help_text="In seconds since 1970.")),
                (
                    "name",
                    models.TextField(
                        blank=True, help_text="Empty for calls that named nothing, or one name too many."
                    ),
                ),
                ("model_calls", models.BigIntegerField()),
                ("tool_calls", models.BigIntegerField()),
                ("refusals", models.BigIntegerField()),
                ("errors", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("cached_input_tokens", models.BigIntegerField()),
                ("cache_write_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cost_usd_nanos", models.BigIntegerField()),
                ("estimated", models.BigIntegerField(help_text="How many attempts' usage is an estimate.")),
                ("unpriced", models.BigIntegerField(help_text="How many attempts had no known price.")),
                ("latency", models.BinaryField(help_text="A histogram.")),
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
            ],
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
        migrations.AddIndex(
            model_name="archive",
            index=models.Index(
                condition=models.Q(("state", "building")), fields=["claimed_until"], name="archive_building"
            ),
        ),
        migrations.AddConstraint(
            model_name="archivepart",
            constraint=models.UniqueConstraint(fields=("archive", "section", "number"), name="part_in_order"),
        ),
        migrations.AddIndex(
            model_name="contentread",
            index=models.Index(fields=["tenant", "id"], name="read_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="contentread",
            index=models.Index(fields=["tenant", "session_id", "id"], name="read_by_session"),
        ),
        migrations.AddIndex(
            model_name="contentread",
            index=models.Index(fields=["tenant", "reader", "id"], name="read_by_reader"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["tenant", "id"], name="delivery_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["tenant", "state", "id"], name="delivery_by_tenant_state"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["webhook", "id"], name="delivery_by_webhook"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["webhook", "state", "id"], name="delivery_by_state"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["webhook", "event", "id"], name="delivery_by_event"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["webhook", "event", "due_at"],
                name="delivery_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="recentoutcomes",
            constraint=models.UniqueConstraint(fields=("tenant", "backend"), name="recent_outcomes_once"),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(
                condition=models.Q(("span__lt", 86400)), fields=["span", "start"], name="rollup_by_age"
            ),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(
                fields=("tenant", "subject_key", "span", "dimension", "start", "name"), name="rollup_once"
            ),
        ),
    ]
