from importlib import import_module

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from gateway.journal.arrivals import Begin
from gateway.journal.attempts import Check
from gateway.journal.ids import new_id
from gateway.models import Session
from gateway.receipts.events import UNLINKED, Failure, ToolChecked


@pytest.mark.django_db(transaction=True)
def test_older_sessions_get_their_counts_of_tool_calls(recorder):
    denied = Failure("policy_denied", "No.")
    for name, tool, error in (
        ("a", '"error":{', None),
        ("a", "t", None),
        ("a", "t", denied),
        ("b", "t", denied),
    ):
        event = ToolChecked(*UNLINKED, new_id(), recorder.version(), None, tool, error)
        recorder.commit(Begin(recorder.keys, recorder.principal, name, Check(event, {}, (), None)))
    recorder.refuse("c")
    Session.unscoped.update(allowed_tool_calls=0, blocked_tool_calls=0)
    apps = MigrationLoader(connection).project_state(("gateway", "0004_mcp")).apps
    import_module("gateway.migrations.0005_count_tool_calls").count(apps, None)
    counts = Session.unscoped.order_by("name").values_list("allowed_tool_calls", "blocked_tool_calls")
    assert list(counts) == [(2, 1), (0, 1), (0, 0)]
