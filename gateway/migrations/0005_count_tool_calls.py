"""Gives sessions that have tool checks from before the columns existed their counts."""

from typing import Any

from django.db import migrations
from django.db.models import Count, Q

# A quotation mark inside a JSON string is escaped, so no text of a caller's can look like either.
CHECKED, REFUSED = '{"type":"tool.checked"', '"error":{'


def count(apps: Any, schema_editor: Any) -> None:
    sessions, events = (apps.get_model("gateway", name)._default_manager for name in ("Session", "Event"))
    checks = events.filter(text__startswith=CHECKED).values_list("session_id")
    totals = checks.annotate(all=Count("seq"), blocked=Count("seq", filter=Q(text__contains=REFUSED)))
    for session, checked, blocked in list(totals):
        sessions.filter(pk=session).update(allowed_tool_calls=checked - blocked, blocked_tool_calls=blocked)


class Migration(migrations.Migration):
    dependencies = [("gateway", "0004_mcp")]

    operations = [migrations.RunPython(count, migrations.RunPython.noop)]
