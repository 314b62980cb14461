from django.db import migrations
from django.db.migrations.state import StateApps
from django.db.models.functions import Now


def ask_for_backfill(apps: StateApps, schema_editor: object) -> None:
    """The feed begins here, so a task has to count the events that are already stored."""
    if apps.get_model("gateway", "Session")._default_manager.exists():
        progress = apps.get_model("controlplane", "RollupProgress")._default_manager
        progress.get_or_create(pk=1, defaults={"backfill_before": Now()})


class Migration(migrations.Migration):
    dependencies = [("controlplane", "0002_control_plane"), ("gateway", "0006_control_plane")]

    operations = [migrations.RunPython(ask_for_backfill, migrations.RunPython.noop)]
