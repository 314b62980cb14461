from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0004_mcp"),
    ]

    operations = [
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
    ]
