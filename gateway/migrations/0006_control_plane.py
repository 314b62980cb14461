import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import gateway.feed.tables


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0005_count_tool_calls"),
        ("tenants", "0005_control_plane"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="FeedCursor",
            fields=[
                ("follower", models.TextField(primary_key=True, serialize=False)),
                (
                    "number",
                    models.BigIntegerField(
                        default=0, help_text="The last row that the follower has handled."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="FeedRow",
            fields=[
                ("id", gateway.feed.tables.RowIdField(primary_key=True, serialize=False)),
                (
                    "number",
                    models.BigIntegerField(
                        help_text="Empty until the sequencer has seen the row.", null=True
                    ),
                ),
                ("numbered_at", models.DateTimeField(null=True)),
                ("items", models.BinaryField()),
            ],
        ),
        migrations.RemoveIndex(
            model_name="approval",
            name="approval_by_decision",
        ),
        migrations.AddField(
            model_name="approval",
            name="decider_unconfirmed",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="approval",
            name="withdrawn_by",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="opencall",
            name="target",
            field=models.BinaryField(help_text="What was called, for the feed.", null=True),
        ),
        migrations.AlterField(
            model_name="approval",
            name="state",
            field=models.TextField(
                choices=[
                    ("pending", "Pending"),
                    ("approved", "Approved"),
                    ("denied", "Denied"),
                    ("used", "Used"),
                    ("withdrawn", "Withdrawn"),
                ],
                default="pending",
            ),
        ),
        migrations.AlterField(
            model_name="toollist",
            name="backend",
            field=models.OneToOneField(
                db_constraint=False,
                on_delete=django.db.models.deletion.PROTECT,
                primary_key=True,
                related_name="tool_list",
                serialize=False,
                to="tenants.backend",
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["tenant", "state", "id"], name="approval_by_state_and_age"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["policy", "id"], name="approval_by_policy"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["agent", "id"], name="approval_by_agent"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["policy", "state", "id"], name="approval_by_policy_state"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["agent", "state", "id"], name="approval_by_agent_state"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                condition=models.Q(("state", "pending"), ("state", "approved"), _connector="OR"),
                fields=["tenant", "id"],
                name="approval_unspent",
            ),
        ),
        migrations.AddIndex(
            model_name="ledger",
            index=models.Index(fields=["tenant", "holder", "name"], name="ledger_by_holder"),
        ),
        migrations.AddIndex(
            model_name="ledger",
            index=models.Index(fields=["policy", "period", "name"], name="ledger_by_period"),
        ),
        migrations.AddIndex(
            model_name="receipt",
            index=models.Index(
                condition=models.Q(("complete", False)),
                fields=["tenant", "session"],
                name="receipt_incomplete",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["tenant", "agent", "id"], name="session_by_agent"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("subject_key__gt", "")),
                fields=["tenant", "subject_key", "id"],
                name="session_by_subject",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("state", "closed"), _negated=True),
                fields=["tenant", "state", "id"],
                name="session_by_state",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("name_key__gt", "")), fields=["tenant", "id"], name="session_named"
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("refused_calls__gt", 0), ("blocked_tool_calls__gt", 0), _connector="OR"),
                fields=["tenant", "id"],
                name="session_refused",
            ),
        ),
        migrations.AddIndex(
            model_name="toolversion",
            index=models.Index(fields=["backend", "origin", "last_seen"], name="tool_version_by_origin"),
        ),
        migrations.AddIndex(
            model_name="feedrow",
            index=models.Index(condition=models.Q(("number", None)), fields=["id"], name="feed_unnumbered"),
        ),
        migrations.AddConstraint(
            model_name="feedrow",
            constraint=models.UniqueConstraint(
                condition=models.Q(("number__isnull", False)), fields=("number",), name="feed_by_number"
            ),
        ),
    ]
