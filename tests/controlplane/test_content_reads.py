"""Content is logged before it is shown."""

from unittest.mock import patch

from django.db import OperationalError
from django.db.models import F

from controlplane.content_reads import ONE_SITTING, ContentRead
from tests.controlplane.dashboard.reading import link, page_of, words

SECRET = "A private question"


def test_each_showing_is_logged_and_a_live_page_only_once_a_sitting(signed_in, rest_as, rival, closed):
    auditor, key = signed_in("auditor"), rest_as("auditor")
    for client, path in [(auditor, "?content=false"), (auditor, "bundle/"), (signed_in("approver"), "")]:
        assert SECRET.encode() not in client.get(page_of(closed, path)).getvalue()
    assert "Nobody has read" in words(auditor.get("/tenants/acme/content-reads/"))

    for _ in range(3):
        timeline = auditor.get(page_of(closed))
        assert SECRET in timeline.text
    ContentRead.unscoped.update(time=F("time") - ONE_SITTING)
    auditor.get(page_of(closed))
    signed_in("admin").get(page_of(closed))
    for path in (link(timeline, "user"), *[page_of(closed, "bundle/?content=true")] * 2):
        assert SECRET.encode() in auditor.get(path).getvalue()
    key.get(f"sessions/{closed.id}/bundle/?content=true")

    reads = key.get(f"content-reads/?session={closed.id}").json()["results"]
    assert [(read["reader"].split("@")[0][:8], read["via"]) for read in reversed(reads)] == [
        *[("auditor", "timeline")] * 2,
        ("admin", "timeline"),
        ("auditor", "piece"),
        *[("auditor", "bundle")] * 2,
        ("REST key", "bundle"),
    ]
    page = words(auditor.get("/tenants/acme/content-reads/?reader=admin@example.com"))
    assert "admin@example.com chat Timeline" in page
    assert "Bundle" not in page
    assert rest_as("owner", of=rival, at="rival").get("content-reads/").json()["results"] == []


def test_nothing_is_shown_if_the_log_cannot_be_written(owner, closed):
    piece = link(owner.get(page_of(closed)), "user")
    ContentRead.unscoped.all().delete()
    owner.raise_request_exception = False
    with patch.object(ContentRead, "save", side_effect=OperationalError):
        for path in (page_of(closed), page_of(closed, "bundle/?content=true"), piece):
            assert owner.get(path).status_code == 503
