"""Archives of receipts, read back with Python's own ZIP reader and the verifier."""

import io
import json
import random
import zipfile
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from django.utils import timezone

from controlplane.archives import actions, building, storage, zip_format
from controlplane.archives.tables import Archive, ArchivePart
from controlplane.archives.tasks import build_archives, clear_archives
from controlplane.content_reads import ContentRead
from gateway.models import Session
from gateway.receipts.verify import load_keys, verify
from tests.controlplane.dashboard.reading import link, words
from tests.support.journal import Recorder

PAGE = "/tenants/acme/receipts/archives/"
ALWAYS = {"since": "2020-01-01", "until": "2999-01-01"}


def build_all():
    while Archive.unscoped.filter(state="building").exists():
        build_archives()


def unpack(response):
    """The manifest, and what the verifier says of each bundle."""
    data = response.getvalue()
    assert len(data) == int(response["Content-Length"])
    with zipfile.ZipFile(io.BytesIO(data)) as files:
        manifest = json.loads(files.read("manifest.json"))
        keys = load_keys(files.read(manifest["keys"]))
        bundles = {row["id"]: row["bundle"] for row in manifest["sessions"] if row["bundle"]}
        assert sorted(files.namelist()) == sorted(["manifest.json", manifest["keys"], *bundles.values()])
        return manifest, {key: verify(files.read(name), keys) for key, name in bundles.items()}


def test_an_auditor_downloads_a_period(signed_in, acme, rival, recorder, closed):
    lost = recorder.close(recorder.lose(recorder.admit("lost")))
    recorder.call("open")
    Session.of(acme).filter(pk=recorder.call("altered").pk).update(state="quarantined")
    Recorder(acme, "other").call(None)
    Recorder(rival).call(None)
    auditor, approver = signed_in("auditor"), signed_in("approver")
    assert approver.post(PAGE, ALWAYS | {"content": "on"}).status_code == 403
    assert "Waiting to start" in words(
        auditor.post(PAGE, ALWAYS | {"agent": "bot", "content": "on"}, follow=True)
    )
    recorder.call(None)
    build_all()

    page = auditor.get(PAGE)
    assert "2 sessions without a receipt" in words(page)
    assert approver.get(link(page, "Download")).status_code == 403
    manifest, verified = unpack(auditor.get(link(page, "Download")))
    assert [(row["name"], row["state"], row["complete"]) for row in manifest["sessions"]] == [
        ("chat", "closed", True),
        ("lost", "closed", False),
        ("open", "open", None),
        ("altered", "quarantined", None),
    ]
    assert [each.receipt.id for each in verified.values()] == [str(closed.id), str(lost.id)]
    assert all(each.content_checked and not each.content_withheld for each in verified.values())
    assert list(ContentRead.of(acme).values_list("reader", "via", "detail")) == [
        ("auditor@example.com", "archive", "bot, 2020-01-01 to 2999-01-01")
    ]


def test_rest_limits_and_expiry(rest_as, acme, rival, closed):
    auditor = rest_as("auditor")
    for wrong in ({"agnet": "bot"}, {"until": "2019-01-01"}, {"agent": "nobody"}, {"since": "soon"}):
        assert list(auditor.post("archives/", ALWAYS | wrong).json()["error"]["fields"]) == list(wrong)
    empty = auditor.post("archives/", ALWAYS | {"until": "2020-01-01"}).json()["id"]
    paths = [
        f"archives/{auditor.post('archives/', ALWAYS).json()['id']}/" for _ in range(actions.MAX_ARCHIVES - 1)
    ]
    assert auditor.post("archives/", ALWAYS).json()["error"]["code"] == "too_many_archives"
    assert auditor.get(f"{paths[0]}download/").json()["error"]["code"] == "archive_not_ready"
    build_all()

    assert unpack(auditor.get(f"archives/{empty}/download/"))[0]["sessions"] == []
    (verified,) = unpack(auditor.get(f"{paths[0]}download/"))[1].values()
    assert verified.content_checked == 0
    assert not ContentRead.of(acme).exists()
    assert rest_as("owner", of=rival, at="rival").get(f"{paths[0]}download/").status_code == 404

    assert rest_as("auditor").delete(paths[0]).status_code == 403
    assert [auditor.delete(paths[0]).status_code, rest_as("admin").delete(paths[1]).status_code] == [204, 204]
    large = auditor.post("archives/", ALWAYS).json()["id"]
    with patch.object(storage, "MAX_BYTES", 2000), patch.object(storage, "PART_BYTES", 100):
        build_all()
    assert "Choose fewer days" in auditor.get(f"archives/{large}/").json()["error"]
    Archive.unscoped.exclude(pk__in=[empty, large]).update(expires_at=timezone.now())
    assert auditor.get(f"{paths[2]}download/").status_code == 404
    with patch("time.sleep"):
        clear_archives()
    assert {str(key) for key in Archive.unscoped.values_list("pk", flat=True)} == {empty, large}
    assert {str(part.archive_id) for part in ArchivePart.unscoped.all()} == {empty}


def test_building_goes_on_after_a_crash_and_a_late_run_writes_nothing(rest, recorder, monkeypatch):
    chance = random.Random(5)
    ids = [
        str(recorder.call(None, [{"role": "user", "content": chance.randbytes(1500).hex()}]).id)
        for _ in range(6)
    ]
    key = rest.post("archives/", ALWAYS | {"content": True}).json()["id"]
    monkeypatch.setattr(storage, "PART_BYTES", 2000)
    monkeypatch.setattr(building, "SESSIONS_PER_STEP", 2)
    save, saves = storage.Store.save, iter([True, False, True, False, True, False, True])

    def save_or_die(store, **fields):
        if not next(saves):
            raise SystemExit
        save(store, **fields)

    monkeypatch.setattr(storage.Store, "save", save_or_die)
    crashed = []
    for done in (2, 4, 6):
        crashed.append(storage.claim_next())
        with pytest.raises(SystemExit):
            building.build(crashed[-1], float("inf"))
        assert storage.claim_next() is None
        assert rest.get(f"archives/{key}/").json()["bundles"] == done
        Archive.unscoped.update(claimed_until=timezone.now())
    build_archives()
    for late in crashed:
        building.build(late, float("inf"))
    assert list(unpack(rest.get(f"archives/{key}/download/"))[1]) == ids


def test_a_session_whose_agent_was_altered_is_listed(rest, closed):
    Session.unscoped.update(agent=10**6, state="quarantined")
    url = f"archives/{rest.post('archives/', ALWAYS).json()['id']}/download/"
    build_all()
    (row,) = unpack(rest.get(url))[0]["sessions"]
    assert (row["state"], row["agent"], row["bundle"]) == ("quarantined", None, None)


def test_an_archive_that_always_crashes_fails(rest, closed):
    key = rest.post("archives/", ALWAYS).json()["id"]
    for _ in range(building.MAX_TRIES):
        assert storage.claim_next()
        Archive.unscoped.update(claimed_until=timezone.now())
    build_archives()
    assert rest.get(f"archives/{key}/").json()["state"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("count", [0xFFFE, 0xFFFF, 70_000])
def test_more_files_than_plain_zip_can_count(count):
    files, directory = bytearray(), bytearray()
    for number in range(count):
        member, offset = zip_format.Member(str(number), datetime(2026, 3, 4, 5, 6, 8, tzinfo=UTC)), len(files)
        files += member.header() + member.pack(b"n") + member.pack(b"%d" % number) + member.trailer()
        directory += member.listing(offset)
    whole = files + directory + zip_format.ending(count, len(directory), len(files))
    with zipfile.ZipFile(io.BytesIO(whole)) as read:
        last = read.infolist()[count - 1]
        assert (read.read(last), last.date_time) == (b"n%d" % (count - 1), (2026, 3, 4, 5, 6, 8))
