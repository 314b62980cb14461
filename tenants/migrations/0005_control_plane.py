import django.core.validators
import django.db.models.deletion
import django.db.models.manager
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0004_mcp"),
    ]

    operations = [
        migrations.CreateModel(
            name="Invitation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("email", models.EmailField(max_length=254)),
                (
                    "role",
                    models.CharField(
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
                ("read_content", models.BooleanField(blank=True, null=True)),
                ("token_hash", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "mailed",
                    models.BooleanField(default=False, help_text="If not, the inviter has seen the link."),
                ),
                ("expires_at", models.DateTimeField()),
                ("invited_by", models.CharField(max_length=300)),
            ],
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Suspension",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "agent",
                    models.CharField(
                        blank=True, help_text="An agent's name. Empty for the whole tenant.", max_length=64
                    ),
                ),
                (
                    "reason",
                    models.CharField(
                        blank=True,
                        help_text="Shown on the dashboard. Agents are not told it.",
                        max_length=500,
                        validators=[
                            django.core.validators.RegexValidator(
                                "[\\x00-\\x1f\\x7f\\ud800-\\udfff]",
                                "Use no control characters.",
                                inverse_match=True,
                            )
                        ],
                    ),
                ),
                ("by", models.CharField(max_length=300)),
                ("by_operator", models.BooleanField(help_text="Then only an operator can lift it.")),
            ],
            managers=[
                ("unscoped", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="TenantDeletion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("former_id", models.BigIntegerField(help_text="The id that the tenant had.", unique=True)),
                ("slug", models.CharField(max_length=63, unique=True)),
                ("name", models.CharField(blank=True, max_length=200)),
                ("by", models.CharField(max_length=300)),
                ("requested_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "finished_at",
                    models.DateTimeField(blank=True, help_text="Empty while rows are left.", null=True),
                ),
                ("rows_removed", models.BigIntegerField(default=0)),
                (
                    "receipt_keys",
                    models.JSONField(help_text="Public. Receipts that were handed out verify with them."),
                ),
            ],
        ),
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
            name="inviter_lacked",
            field=models.JSONField(
                blank=True,
                editable=False,
                help_text="Permissions that wait for a confirmed address.",
                null=True,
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
        migrations.AddField(
            model_name="tenant",
            name="is_deleted",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="user",
            name="is_confirmed",
            field=models.BooleanField(
                db_default=True,
                default=True,
                editable=False,
                help_text="Not if the account was made from a copied invitation link, which its inviter also saw.",
                verbose_name="address confirmed",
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
            model_name="invitation",
            name="inviting_key",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="tenants.restkey",
            ),
        ),
        migrations.AddField(
            model_name="invitation",
            name="inviting_user",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="invitation",
            name="tenant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.tenant"
            ),
        ),
        migrations.AddField(
            model_name="suspension",
            name="tenant",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="tenants.tenant",
            ),
        ),
        migrations.AddField(
            model_name="webhook",
            name="tenant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="+", to="tenants.tenant"
            ),
        ),
        migrations.AddConstraint(
            model_name="invitation",
            constraint=models.UniqueConstraint(fields=("tenant", "email"), name="invitation_once"),
        ),
        migrations.AddConstraint(
            model_name="suspension",
            constraint=models.UniqueConstraint(fields=("tenant", "agent"), name="suspension_once"),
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
