from typing import Any

from django.db import migrations


def compress_with_lz4(apps: Any, schema_editor: Any) -> None:
    """PostgreSQL's default method takes longer over a large prompt than the whole rest of the call."""
    if schema_editor.connection.vendor != "postgresql":
        return
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(
            "SELECT 'lz4' = ANY(enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"
        )
        if cursor.fetchone()[0]:
            cursor.execute("ALTER TABLE gateway_piece ALTER COLUMN data SET COMPRESSION lz4")


class Migration(migrations.Migration):
    dependencies = [("gateway", "0001_initial")]

    operations = [migrations.RunPython(compress_with_lz4, migrations.RunPython.noop)]
