"""Deleting a tenant: who may, what goes, and what stays."""

import itertools
from datetime import timedelta

import pytest
from django.apps import apps
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.module_loading import import_string

from controlplane.deletion import erasing, tasks
from controlplane.schedule import SCHEDULE
from gateway.feed.tables import FeedCursor
from gateway.journal.errors import Quarantined
from gateway.journal.reading import iter_bundle
from gateway.models import Event, Session
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key, rotate_agent_key
from tenants.actions.tenants import create_tenant, delete_tenant
from tenants.models import Member, SigningKey, Tenant
from tenants.roles import COMMAND_LINE
from tenants.suspensions import TenantDeletion
from tests.support.journal import Recorder, evidence_of
from tests.support.planting import plant

OUR_APPS = ("tenants", "gateway", "controlplane")
NO_TENANTS = {
    "User": "a person may belong to other tenants",
    "SignInLink": "a person's",
    "CacheEntry": "the sign-in throttle's",
    "TenantDeletion": "the record that outlives the tenant",
    "Lease": "a worker's",
    "FeedCursor": "a follower's",
    "RollupProgress": "the installation's",
    "FeedRow": "shared by tenants, holds no content, and is pruned",
    "Mail": "sealed, and dropped within minutes",
    "Claim": "sealed under keys that go with the tenant, and expires",
    "SpentAssertion": "a digest that expires",
}


def stored():
    """Every row that any tenant could own."""
    return {
        model._meta.label: sorted(map(str, model._base_manager.values_list("pk")))
        for model in apps.get_models(include_auto_created=True)
        if model._meta.app_label in OUR_APPS and model.__name__ not in NO_TENANTS
    }


def use(tenant):
    recorder = Recorder(tenant, subject="customer-7")
    for number in range(12):
        session = recorder.call("chat" if number % 2 else None)
    with editing(COMMAND_LINE, tenant) as edit:
        rotate_agent_key(edit, create_agent_key(edit, agent="bot")[0])
    return recorder, session


def after_the_grace():
    TenantDeletion.objects.update(requested_at=timezone.now() - 2 * tasks.GRACE)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(tasks.time, "sleep", lambda seconds: None)


def test_every_row_goes_in_bounded_resumable_batches_and_another_tenant_stays_whole(
    rival, request, monkeypatch
):
    _, theirs = use(rival)
    bundle = evidence_of(theirs).raw
    plant(rival)
    before = stored()
    acme = request.getfixturevalue("acme")
    use(acme)
    plant(acme)
    used = stored()
    assert [label for label in used if used[label] == before[label]] == []
    deletion = delete_tenant(COMMAND_LINE, acme, confirmation="acme")
    left = sum(map(len, stored().values())) - sum(map(len, before.values()))

    monkeypatch.setattr(erasing, "_MOST_ROWS", 8)
    counts = [0]
    while Session.of(acme).exists():
        # Each run stops short, as at a restart.
        for _ in itertools.islice(erasing.Eraser(deletion).batches(), 10):
            deletion.refresh_from_db()
            counts.append(deletion.rows_removed)
    assert max(b - a for a, b in itertools.pairwise(counts)) == 8
    after_the_grace()
    tasks.erase_deleted_tenants()

    assert stored() == before
    deletion.refresh_from_db()
    assert (deletion.rows_removed, deletion.finished_at is not None) == (left, True)
    assert b"".join(iter_bundle(theirs, content=True)) == bundle
    with CaptureQueriesContext(connection) as idle:
        tasks.erase_deleted_tenants()
    assert len(idle) == 1


def test_it_waits_for_running_calls_and_comes_back_for_a_lost_workers_record(acme, recorder):
    settled, lost = recorder.admit("a"), recorder.admit("b")
    recorder.lose(lost)
    delete_tenant(COMMAND_LINE, acme, confirmation="acme")
    tasks.erase_deleted_tenants()
    after_the_grace()
    tasks.erase_deleted_tenants()
    assert recorder.settle(settled).model_calls == 1
    tasks.erase_deleted_tenants()
    assert not Session.unscoped.exists()

    with pytest.raises(Quarantined):
        recorder.settle(lost)
    assert Event.unscoped.exists()
    tasks.erase_late_rows()
    assert not Session.unscoped.exists()
    assert not Event.unscoped.exists()


def test_an_operator_types_the_slug_and_the_tenant_is_missing_at_once(
    acme, closed, operator, owner, rest, caplog
):
    url, keys = f"/admin/tenants/tenant/{acme.pk}/delete/", SigningKey.jwks(acme, "receipt")
    with pytest.raises(PermissionDenied):
        delete_tenant(Member.of(acme).get(role="owner").as_actor(), acme, confirmation="acme")
    owner.post(url, {"slug": "acme"})
    bulk = {"action": "delete_selected", "_selected_action": acme.pk, "post": "yes"}
    operator.post("/admin/tenants/tenant/", bulk)
    assert "not this tenant" in operator.post(url, {"slug": "Acme Labs"}).text
    assert Tenant.objects.exists()

    assert "operator@example.com" in operator.post(url, {"slug": "acme"}, follow=True).text
    assert [each.get("/tenants/acme/settings/").status_code for each in (owner, operator)] == [404, 404]
    assert rest.get("").status_code == 401
    assert operator.post(url, {"slug": "acme"}).status_code == 404
    assert not operator.get("/admin/tenants/suspension/").context["cl"].result_list
    assert TenantDeletion.objects.get().receipt_keys == keys
    for _ in ("while its rows are there", "and once they are gone"):
        with pytest.raises(ValidationError, match="A deleted tenant had this slug"):
            create_tenant(COMMAND_LINE, slug="acme")
        TenantDeletion.objects.update(requested_at=timezone.now() - timedelta(hours=1))
        # Every task, and so every follower of the feed, still holds the tenant's id.
        FeedCursor.objects.update(number=0)
        for task in sorted(SCHEDULE, key=lambda name: "deletion" in name):
            import_string(task).run()
    assert not any(stored().values())
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
