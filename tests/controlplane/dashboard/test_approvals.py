import html
import json
import re

import pytest
from django.test import Client
from django.utils.html import strip_tags
from hypothesis import given
from hypothesis import strategies as st

from controlplane.dashboard import approvals
from controlplane.dashboard.formats import visible
from gateway.journal.ids import new_id
from gateway.mcp.approvals.details import open_details
from gateway.mcp.tables import Approval
from tenants.actions.members import save_member
from tenants.actions.policies import save_policy
from tenants.models import User
from tests.controlplane.dashboard.reading import link, words
from tests.support.approvals import APPROVER, SECOND, Desk

PAGE = "/tenants/acme/approvals/"
APPROVE = {"decision": "approve"}


@pytest.fixture
def desk(acme):
    return Desk(acme)


@pytest.fixture
def asked(desk):
    return desk.ask({"amount": 900, "note": "<b>private</b>\u202e"}, desk.caller("customer-7"))


def test_an_approver_sees_the_call_and_decides_it(signed_in, asked):
    approver = signed_in("approver")
    page = words(approver.get(PAGE))
    for shown in ("Inbox 1", "shop__refund", "For customer-7", '"note": "<b>private</b>\\u202e"'):
        assert shown.replace(" ", "") in page.replace(" ", "")
    decided = approver.post(f"{PAGE}{asked.id}/", {"decision": "deny", "reason": "Too much."}, follow=True)
    for shown in ("You denied", "No call is waiting", f"Denied shop__refund by {APPROVER} Too much."):
        assert shown in words(decided)
    assert "already decided" in words(signed_in("second").post(f"{PAGE}{asked.id}/", APPROVE, follow=True))
    assert Approval.unscoped.get().state == "denied"


@pytest.mark.parametrize(("who", "reads"), [("owner", True), ("operator", True), ("unnamed", False)])
def test_nobody_else_decides_and_only_content_readers_see_the_call(
    signed_in, operator, desk, asked, who, reads
):
    with desk.editing() as edit:
        save_member(edit, email="unnamed@example.com", role="approver")
    client = signed_in(who)
    page = client.get(PAGE).text
    assert ("private" in page, "customer-7" in page, "<textarea" in page) == (reads, reads, False)
    assert client.post(f"{PAGE}{asked.id}/", APPROVE).status_code == 403


def test_what_a_guardrail_finds_shows_only_to_deciders_and_only_until_the_decision(signed_in, rest, desk):
    with desk.editing() as edit:
        save_policy(edit, name="g", kind="guardrail", spec={"detectors": ["email"], "where": ["results"]})
    payee, key = "payee@corp.io", "sk-" + "a1" * 12
    asked, approver = desk.ask({"to": payee, "key": key}), signed_in("approver")
    page = approver.get(PAGE).text
    assert (payee in page, key in page) == (True, False)
    assert payee not in signed_in("owner").get(PAGE).text + rest.get("approvals/").text
    assert "[redacted:email]" in approver.post(f"{PAGE}{asked.id}/", APPROVE, follow=True).text
    assert payee not in repr(open_details(Approval.unscoped.get()))


def test_an_operator_who_is_a_named_member_decides_as_that(signed_in, asked):
    User.objects.filter(email=APPROVER).update(is_operator=True)
    assert "You approved" in words(signed_in("approver").post(f"{PAGE}{asked.id}/", APPROVE, follow=True))


def test_the_page_says_when_nobody_can_decide(signed_in, desk):
    desk.ask(caller=desk.caller(APPROVER))
    assert f"another approver must decide it. Ask {SECOND}." in words(signed_in("approver").get(PAGE))
    desk.set_policy(approvers=[APPROVER])
    assert "Nobody can at present" in words(signed_in("approver").get(PAGE))


def test_no_other_request_decides(signed_in, rest, client, asked):
    url, approver, forged = f"{PAGE}{asked.id}/", signed_in("approver"), Client(enforce_csrf_checks=True)
    forged.cookies = approver.cookies
    assert forged.post(url, APPROVE).status_code == 403
    assert approver.get(url, APPROVE).status_code == 405
    assert approver.post(url, {"decision": "yes"}).status_code == 400
    assert approver.post(url, APPROVE | {"reason": "x" * 501}).status_code == 400
    for stranger in (client, rest.client):
        assert stranger.post(url, APPROVE).url.startswith("/accounts/login/")
    assert rest.patch(f"approvals/{asked.id}/", {"status": "approved"}).status_code == 405
    assert Approval.unscoped.get().state == "pending"


def test_another_tenants_request_answers_as_a_missing_one(outsider, rest_as, rival, asked):
    missing = outsider.post(f"/tenants/rival/approvals/{new_id()}/", APPROVE)
    for slug in ("acme", "rival"):
        answer = outsider.post(f"/tenants/{slug}/approvals/{asked.id}/", APPROVE)
        assert (answer.status_code, answer.content) == (404, missing.content)
    assert "shop__refund" not in words(outsider.get("/tenants/rival/approvals/"))
    theirs = rest_as("owner", of=rival, at="rival")
    assert theirs.get("approvals/").json()["results"] == []
    assert theirs.get(f"approvals/{asked.id}/").status_code == 404


def test_every_pending_request_can_be_reached(owner, desk, monkeypatch):
    monkeypatch.setattr(approvals, "PENDING_SHOWN", 2)
    ids = [desk.ask({"n": n}).id for n in range(3)]
    first = owner.get(PAGE)
    assert re.findall('id="request-(.*?)"', first.text + owner.get(link(first, "Older")).text) == ids[::-1]


def test_rest_lists_requests_by_status(rest, desk, asked):
    void = desk.decide(desk.ask().id, reason="Fine.")
    desk.set_policy(approvers=[SECOND])
    (waiting,) = rest.get("approvals/?status=pending&agent=bot").json()["results"]
    assert (waiting["id"], waiting["policy"], waiting["decided_by"]) == (asked.id, "refunds", None)
    assert (waiting["call"]["subject"], waiting["call"]["arguments"]["amount"]) == ("customer-7", 900)
    ended = rest.get(f"approvals/{void.id}/").json()
    assert (ended["status"], ended["decided_by"], ended["reason"]) == ("void", APPROVER, "Fine.")
    Approval.unscoped.update(sealed=None)
    assert rest.get(f"approvals/{void.id}/").json()["call"] is None


@pytest.mark.parametrize("hidden", "\x7f\xa0\xad\u200b\u202e\u2028\u3164\ufe0f\ufeff\U000e0041")
def test_an_invisible_character_is_spelled_out(hidden):
    assert visible(f"é{hidden}字") == f"é<mark>{json.dumps(hidden)[1:-1]}</mark>字"
    assert visible(hidden * 501) == json.dumps(hidden * 501)[1:-1]


@given(st.text())
def test_what_is_shown_is_the_same_json_and_all_printable(text):
    shown = html.unescape(strip_tags(visible(json.dumps(text, ensure_ascii=False))))
    assert shown.isprintable()
    assert json.loads(shown) == text
