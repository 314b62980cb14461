import json

import pytest
from django.contrib.staticfiles import finders
from django.db import OperationalError

from gateway.journal.ids import new_id
from gateway.models import Session
from gateway.receipts.verify import load_keys, verify
from tenants.actions.editing import editing
from tenants.actions.members import remove_member, save_member
from tenants.models import Member
from tenants.roles import COMMAND_LINE
from tests.controlplane.dashboard.reading import link, page_of, words


@pytest.fixture
def requests(closed):
    """Each request of a tenant's pages, by name."""
    return {
        "list": ("get", "/tenants/acme/sessions/"),
        "keys": ("get", "/tenants/acme/receipt-keys/"),
        "session": ("get", page_of(closed)),
        "receipt": ("get", page_of(closed, "receipt/")),
        "bundle": ("get", page_of(closed, "bundle/")),
        "bundle with content": ("get", page_of(closed, "bundle/?content=true")),
        "piece": ("get", page_of(closed, f"content/{closed.pieces.first().digest}/")),
        "close": ("post", page_of(closed, "close/")),
    }


@pytest.mark.parametrize(
    ("who", "forbidden"),
    [
        ("owner", set()),
        ("admin", set()),
        ("operator", set()),
        ("auditor", {"close"}),
        ("approver", {"close", "piece", "bundle with content"}),
    ],
)
def test_each_role_gets_what_it_may(signed_in, operator, requests, who, forbidden):
    client = signed_in(who)
    for name, (method, url) in requests.items():
        expected = 403 if name in forbidden else 302 if name == "close" else 200
        assert getattr(client, method)(url).status_code == expected, name


def test_a_visitor_is_sent_to_sign_in(client, requests):
    for method, url in requests.values():
        assert getattr(client, method)(url).url.startswith("/accounts/login/?next=/tenants/acme/")


def test_another_tenants_page_answers_as_a_missing_one(outsider, requests):
    missing = outsider.get(f"/tenants/rival/sessions/{new_id()}/")
    for method, url in requests.values():
        aimed_at = ["acme", "nobody", *(["rival"] if url.count("/") > 4 else [])]
        for slug in aimed_at:
            answer = getattr(outsider, method)(url.replace("acme", slug))
            assert (answer.status_code, answer.content) == (404, missing.content)
    assert "No agent has called yet" in words(outsider.get("/tenants/rival/sessions/"))


def test_a_removed_member_is_out_at_once(signed_in, acme):
    auditor = signed_in("auditor")
    with editing(COMMAND_LINE, acme) as edit:
        remove_member(edit, Member.of(acme).get(role="auditor"))
    assert auditor.get("/tenants/acme/sessions/").status_code == 404
    assert "You belong to no tenant" in words(auditor.get("/"))


def test_an_approver_sees_the_calls_and_none_of_their_content(signed_in, closed):
    page = words(signed_in("approver").get(page_of(closed)))
    assert "12 in · 5 out" in page
    for hidden in ("A private question", "Hello there", "customer-7", "Download bundle"):
        assert hidden not in page
        assert hidden in words(signed_in("auditor").get(page_of(closed)))


def test_home_leads_to_the_one_tenant_or_offers_several(owner, operator, rival):
    assert owner.get("/").url == "/tenants/acme/"
    assert operator.get("/").url == "/admin/"
    assert "Rival" not in words(owner.get("/", follow=True))
    with editing(COMMAND_LINE, rival) as edit:
        save_member(edit, email="owner@example.com", role="auditor")
    for url in ("/", "/tenants/acme/sessions/"):
        assert "Acme Labs" in words(owner.get(url))
        assert 'href="/tenants/rival/"' in owner.get(url).text


def test_every_download_verifies_with_the_downloaded_keys(owner, closed):
    page = owner.get(page_of(closed))
    files = {
        label: owner.get(link(page, label))
        for label in ("Download bundle", "Bundle without content", "Receipt only", "Public keys")
    }
    names = {label: file["Content-Disposition"].split('"')[1] for label, file in files.items()}
    assert f"countersign verify {names['Download bundle']} --keys {names['Public keys']}" in words(page)
    data = {label: file.getvalue() for label, file in files.items()}
    keys = load_keys(data.pop("Public keys"))
    assert {verify(each, keys).receipt.id for each in data.values()} == {str(closed.id)}
    assert b"A private question" in data["Download bundle"]
    assert "content" not in json.loads(data["Bundle without content"])


def test_only_a_post_closes_a_session_and_only_then_is_there_a_bundle(owner, recorder):
    session = recorder.call("chat")
    assert owner.get(page_of(session, "close/")).status_code == 405
    assert owner.get(page_of(session, "bundle/")).status_code == 409
    assert "its receipt is signed" in words(owner.post(page_of(session, "close/"), follow=True))
    assert owner.get(page_of(session, "bundle/")).status_code == 200


def test_closing_waits_for_a_running_call(owner, recorder, acme):
    recorder.admit("chat")
    page = words(owner.post(page_of(Session.of(acme).get(), "close/"), follow=True))
    assert "The session is closing" in page
    assert "Running" in page


def test_pages_allow_only_their_own_scripts_and_styles(owner, client):
    for page in (
        owner.get("/tenants/acme/sessions/"),
        client.get("/accounts/login/"),
        client.get("/nothing/"),
    ):
        assert "default-src 'none'" in page["Content-Security-Policy"]
        assert "unsafe" not in page["Content-Security-Policy"]


def test_styles_are_served_with_no_collecting_step(client):
    sheet = client.get("/static/countersign/base.css")
    with open(finders.find("countersign/base.css"), "rb") as source:
        assert sheet.content == source.read()
    assert sheet["Content-Type"].startswith("text/css")
    assert (
        client.get("/static/countersign/base.css", headers={"If-None-Match": sheet["ETag"]}).status_code
        == 304
    )


@pytest.mark.parametrize(("fault", "status"), [(OperationalError, 503), (RuntimeError, 500)])
def test_a_busy_database_is_told_from_a_fault(owner, monkeypatch, fault, status):
    def fail(tenant):
        raise fault("internal detail")

    monkeypatch.setattr("controlplane.dashboard.base.memberships_of", fail)
    owner.raise_request_exception = False
    page = owner.get("/tenants/acme/sessions/")
    assert page.status_code == status
    assert "internal detail" not in page.text
