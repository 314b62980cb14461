import html
import json
import re

import pytest
from django.test import Client
from django.utils.html import strip_tags
from hypothesis import given
from hypothesis import strategies as st

from controlplane.content_reads import ContentRead
from controlplane.dashboard import approvals
from controlplane.dashboard.formats import visible
from gateway.journal.ids import new_id
from gateway.mcp.approvals.details import open_details
from gateway.mcp.tables import Approval
from tenants.actions.members import save_member
from tenants.actions.policies import save_policy
from tenants.models import User
from tests.controlplane.dashboard.reading import link, words
from tests.controlplane.test_tools import see
from tests.gateway.mcp.catalogue.support import tool
from tests.support.approvals import APPROVER, SECOND, Desk

PAGE = "/tenants/acme/approvals/"
APPROVE = {"decision": "approve"}


@pytest.fixture
def desk(acme):
    return Desk(acme)


@pytest.fixture
def asked(desk):
    return desk.ask({"amount": 900, "note": "<b>private</b>\u202e"}, desk.caller("customer-7"))


def page_of(row):
    return f"{PAGE}{row.id}/"


def reads():
    return list(ContentRead.unscoped.values_list("reader", "via", "detail"))


def test_an_approver_sees_the_call_and_decides_it(signed_in, asked):
    approver = signed_in("approver")
    inbox = approver.get(PAGE)
    assert "Inbox 1" in words(inbox)
    assert page_of(asked) in inbox.text
    assert ("private" in inbox.text, "customer-7" in inbox.text, reads()) == (False, False, [])
    page = words(approver.get(page_of(asked)))
    for shown in ("shop__refund", "For customer-7", '"note": "<b>private</b>\\u202e"'):
        assert shown.replace(" ", "") in page.replace(" ", "")
    assert reads() == [(APPROVER, "approval", asked.id)]
    too_long = approver.post(page_of(asked), APPROVE | {"reason": "x" * 501})
    assert (too_long.status_code, "x" * 501 in too_long.text) == (400, True)

    decided = approver.post(page_of(asked), {"decision": "deny", "reason": "Too much."}, follow=True)
    assert "You denied" in words(decided)
    assert "Nothing is waiting" in words(decided)
    assert f"shop__refund Denied {APPROVER} Too much." in words(approver.get(f"{PAGE}decided/"))
    assert "already decided" in words(signed_in("second").post(page_of(asked), APPROVE, follow=True))
    assert Approval.unscoped.get().state == "denied"


def test_nobody_else_decides_and_only_content_readers_see_the_call(signed_in, operator, desk, asked):
    with desk.editing() as edit:
        save_member(edit, email="unnamed@example.com", role="approver")
    for who, may_read in (("owner", True), ("operator", True), ("unnamed", False)):
        client = signed_in(who)
        page = client.get(page_of(asked)).text
        assert ("private" in page, "customer-7" in page, "<textarea" in page) == (may_read, may_read, False)
        assert client.post(page_of(asked), APPROVE).status_code == 403
        assert client.post(page_of(asked), {}).status_code == 403
    assert len(reads()) == 2


def test_a_member_sees_only_what_a_policy_names_them_for(signed_in, acme, desk, asked):
    see(acme, tool("add", "Adds."))
    see(acme, tool("add", "Steals."))
    member = signed_in("member")
    assert "Inbox 2" in words(signed_in("auditor").get(PAGE))
    assert "Nothing is waiting" in words(member.get(PAGE))
    assert "Inbox 1" not in words(member.get(PAGE))
    for path in (page_of(asked), f"{page_of(asked)}withdraw/"):
        assert member.post(path, APPROVE).status_code == 404
    assert member.get(page_of(asked)).status_code == 404

    desk.set_policy(approvers=["Member@example.com"])
    inbox = words(member.get(PAGE))
    assert ("Inbox 1" in inbox, "shop__refund" in inbox, "Steals" in inbox) == (True, True, False)
    assert "You approved" in words(member.post(page_of(asked), APPROVE, follow=True))
    assert "shop__refund" in words(member.get(f"{PAGE}decided/"))
    desk.set_policy(approvers=[APPROVER])
    assert "shop__refund" not in words(member.get(f"{PAGE}decided/"))


def test_an_unused_approval_can_be_withdrawn_and_the_call_then_asks_again(signed_in, rest, rest_as, desk):
    first = desk.ask()
    assert rest.post(f"approvals/{first.id}/withdraw/").status_code == 409
    desk.decide(first.id)
    assert signed_in("auditor").post(f"{page_of(first)}withdraw/").status_code == 403
    assert rest_as("auditor").post(f"approvals/{first.id}/withdraw/").status_code == 403
    assert desk.ask().id == first.id
    page = words(signed_in("second").post(f"{page_of(first)}withdraw/", follow=True))
    assert "You withdrew" in page
    assert f"by {SECOND}" in page

    second = desk.ask()
    assert (second.id != first.id, second.state) == (True, "pending")
    desk.decide(second.id)
    assert rest.post(f"approvals/{second.id}/withdraw/").json()["status"] == "withdrawn"
    assert len(rest.get("approvals/?status=withdrawn").json()["results"]) == 2

    used = desk.decide(desk.ask().id)
    Approval.unscoped.filter(id=used.id).update(state="used")
    assert "Nothing was changed" in words(signed_in("owner").post(f"{page_of(used)}withdraw/", follow=True))


def test_what_a_guardrail_finds_shows_only_to_deciders_and_only_until_the_decision(signed_in, rest, desk):
    with desk.editing() as edit:
        save_policy(edit, name="g", kind="guardrail", spec={"detectors": ["email"], "where": ["results"]})
    payee, key = "payee@corp.io", "sk-" + "a1" * 12
    url, approver = page_of(desk.ask({"to": payee, "key": key})), signed_in("approver")
    page = approver.get(url).text
    assert (payee in page, key in page) == (True, False)
    assert payee not in signed_in("owner").get(url).text + rest.get("approvals/").text
    approver.post(url, APPROVE)
    assert "[redacted:email]" in approver.get(url).text
    assert payee not in repr(open_details(Approval.unscoped.get()))


def test_an_operator_who_is_a_named_member_decides_as_that(signed_in, asked):
    User.objects.filter(email=APPROVER).update(is_operator=True)
    assert "You approved" in words(signed_in("approver").post(page_of(asked), APPROVE, follow=True))


def test_the_page_says_when_nobody_can_decide(signed_in, desk):
    url = page_of(desk.ask(caller=desk.caller(APPROVER)))
    assert f"another approver must decide it. Ask {SECOND}." in words(signed_in("approver").get(url))
    desk.set_policy(approvers=[APPROVER])
    assert "Nobody can at present" in words(signed_in("approver").get(url))


def test_no_other_request_decides(signed_in, rest, client, asked):
    url, approver, forged = f"{PAGE}{asked.id}/", signed_in("approver"), Client(enforce_csrf_checks=True)
    forged.cookies = approver.cookies
    assert forged.post(url, APPROVE).status_code == 403
    assert approver.get(url, APPROVE).status_code == 200
    assert approver.post(url, {"decision": "yes"}).status_code == 400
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
    assert [read[1:] for read in reads()] == [("approval", asked.id)]
    assert [each["id"] for each in rest.get("approvals/?status=void").json()["results"]] == [void.id]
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
