import json
from base64 import b64decode

import pytest

from gateway.journal.ids import new_id
from gateway.models import Session
from gateway.receipts.verify import load_keys, verify
from tenants.models import SigningKey


def test_a_session_and_its_receipt_agree(rest_as, closed):
    auditor = rest_as("auditor")
    (session,) = auditor.get("sessions/?agent=bot&state=closed&name=cha").json()["results"]
    (receipt,) = auditor.get("receipts/").json()["results"]
    assert auditor.get(f"sessions/{closed.id}/").json() == session
    assert auditor.get(f"receipts/{closed.id}/").json() == receipt
    payload = json.loads(b64decode(receipt["receipt"]["payload"]))
    for field in ("id", "agent", "usage", "model_calls", "stop_reason"):
        assert session[field] == payload[field]


@pytest.mark.parametrize(
    ("query", "has_content"), [("", False), ("?content=false", False), ("?content=true", True)]
)
def test_a_bundle_verifies(rest_as, acme, closed, query, has_content):
    bundle = rest_as("auditor").get(f"sessions/{closed.id}/bundle/{query}").getvalue()
    keys = load_keys(json.dumps(SigningKey.jwks(acme, "receipt")).encode())
    assert verify(bundle, keys).receipt.id == str(closed.id)
    assert (b"A private question" in bundle) == has_content


def test_a_mistyped_wish_for_no_content_is_refused(rest, closed):
    for query in ("content=flase", "contnet=false"):
        assert rest.get(f"sessions/{closed.id}/bundle/?{query}").status_code == 400


def test_closing_needs_the_role_and_can_be_repeated(rest_as, recorder):
    path = f"sessions/{recorder.call('chat').id}/"
    admin = rest_as("admin")
    assert rest_as("auditor").post(f"{path}close/").status_code == 403
    assert admin.get(f"{path}bundle/").json()["error"]["code"] == "session_not_closed"
    first, second = admin.post(f"{path}close/"), admin.post(f"{path}close/")
    assert (first.status_code, first.json()["state"]) == (200, "closed")
    assert second.json() == first.json()


def test_closing_during_a_call_is_accepted(rest, recorder, acme):
    recorder.admit("chat")
    answer = rest.post(f"sessions/{Session.of(acme).get().id}/close/")
    assert (answer.status_code, answer.json()["state"]) == (202, "closing")


def test_an_altered_session_is_a_conflict(rest, recorder):
    session = recorder.call("chat")
    session.events.filter(seq=1).update(text="{}")
    for answer in (rest.post(f"sessions/{session.id}/close/"), rest.get(f"sessions/{session.id}/bundle/")):
        assert (answer.status_code, answer.json()["error"]["code"]) == (409, "quarantined")


def test_another_tenants_evidence_answers_as_missing(rest_as, rival, closed):
    for slug in ("acme", "rival"):
        outsider = rest_as("owner", of=rival, at=slug)
        for call, path in [
            (outsider.get, "sessions/{}/"),
            (outsider.get, "sessions/{}/bundle/"),
            (outsider.post, "sessions/{}/close/"),
            (outsider.get, "receipts/{}/"),
        ]:
            answer = call(path.format(closed.id))
            assert (answer.status_code, answer.content) == (404, call(path.format(new_id())).content)
    for path in ("sessions/", "receipts/", f"sessions/?name={closed.id}", f"sessions/?cursor={new_id()}"):
        assert outsider.get(path).json() == {"results": [], "next": None}


@pytest.mark.parametrize("path", ["sessions", "receipts"])
def test_evidence_pages_newest_first_and_cannot_be_deleted(rest, recorder, path):
    ids = [str(recorder.call(None).id) for _ in range(3)]
    first = rest.get(f"{path}/?limit=2").json()
    second = rest.client.get(first["next"]).json()
    assert [row["id"] for row in first["results"] + second["results"]] == ids[::-1]
    assert rest.delete(f"{path}/{ids[0]}/").status_code == 405


def test_events_page_oldest_first_and_a_damaged_one_is_still_listed(rest, closed):
    closed.events.filter(seq=2).update(text="{")
    path = f"sessions/{closed.id}/events/"
    first = rest.get(f"{path}?limit=3").json()
    last = rest.client.get(first["next"]).json()
    events = first["results"] + last["results"]
    assert [(each["seq"], each["text"]) for each in events] == list(
        closed.events.order_by("seq").values_list("seq", "text")
    )
    assert [each["event"] and each["event"]["seq"] for each in events] == [0, 1, None, 3]
    assert last["next"] is None
    for cursor in ("x", "-1", "9" * 30):
        assert rest.get(f"{path}?cursor={cursor}").status_code == 400
