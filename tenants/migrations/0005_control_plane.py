import django.core.validators
import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0004_mcp"),
    ]

    operations = [
        migrations.CreateModel(
            name="Webhook",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("retired_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "name",
                    models.CharField(
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9]+([._-][A-Za-z0-9]+)*\\Z",
                                "Use letters and digits, with single hyphens, dots or underscores between them, such as support-bot.",
                            )
                        ],
                    ),
                ),
                (
                    "format",
                    models.CharField(
                        choices=[("json", "JSON"), ("slack", "Slack")], default="json", max_length=16
                    ),
                ),
                ("events", models.JSONField(default=list)),
                ("enabled", models.BooleanField(default=True)),
                ("host", models.TextField(editable=False, help_text="All that is ever shown of the URL.")),
                ("sealed_url", models.BinaryField(null=True)),
                ("sealed_secret", models.BinaryField(null=True)),
                ("sealed_old_secret", models.BinaryField(null=True)),
                ("old_secret_expires_at", models.DateTimeField(blank=True, editable=False, null=True)),
                ("url_env", models.CharField(blank=True, editable=False, max_length=200)),
                ("secret_env", models.CharField(blank=True, editable=False, max_length=200)),
            ],
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
        migrations.AddField(
            model_name="agent",
            name="allow_personal_keys",
            field=models.BooleanField(
                db_default=False, default=False, help_text="Members may make their own keys for it."
            ),
        ),
        migrations.AddField(
            model_name="member",
            name="read_content",
            field=models.BooleanField(
                blank=True,
                help_text="May read prompts and replies. Empty leaves that to the role.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="restkey",
            name="read_content",
            field=models.BooleanField(
                blank=True,
                help_text="May read prompts and replies. Empty leaves that to the role.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="member",
            name="role",
            field=models.CharField(
                choices=[
                    ("owner", "Owner"),
                    ("admin", "Admin"),
                    ("approver", "Approver"),
                    ("auditor", "Auditor"),
                    ("member", "Member"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["tenant", "kind", "name", "id"], name="change_by_object"),
        ),
        migrations.AddField(
            model_name="webhook",
            name="tenant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.tenant"
            ),
        ),
        migrations.AddConstraint(
            model_name="webhook",
            constraint=models.UniqueConstraint(
                condition=models.Q(("retired_at", None)),
                fields=("tenant", "name"),
                name="webhook_active_name",
            ),
        ),
    ]
