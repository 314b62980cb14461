import json
from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.utils import timezone
from msgspec.structs import replace

from gateway import tasks
from gateway.mcp.approvals import requests
from gateway.mcp.approvals.deciding import NotPending
from gateway.mcp.approvals.details import open_details
from gateway.mcp.tables import Approval
from gateway.receipts.events import Token
from gateway.refusals import Refusal
from tenants.actions.backends import save_backend
from tenants.actions.members import remove_member, save_member
from tenants.actions.policies import retire_policy, save_policy
from tenants.models import Member, User
from tests.support.approvals import APPROVER, SECOND

pytestmark = pytest.mark.django_db

KEY = "sk-" + "a1" * 12


def end(row, ago=timedelta(0)):
    Approval.unscoped.filter(id=row.id).update(expires_at=timezone.now() - ago)


def remove(desk, email):
    with desk.editing() as edit:
        remove_member(edit, Member.of(desk.tenant).get(user__email=email))


def test_a_retry_joins_its_request_and_sees_the_decision(desk):
    first = desk.ask()
    assert desk.ask().id == first.id
    desk.decide(first.id)
    assert (desk.ask().id, desk.ask().state) == (first.id, "approved")
    assert desk.ask({"amount": 901}).state == desk.ask(caller=desk.caller("customer-7")).state == "pending"


@pytest.mark.parametrize(("approve", "seconds"), [(None, 300), (True, 200), (False, 100)])
def test_each_state_lasts_its_own_time_and_then_the_call_asks_again(desk, approve, seconds):
    desk.set_policy(pending_seconds=300, approved_seconds=200, denied_seconds=100)
    row = desk.ask()
    if approve is not None:
        row = desk.decide(row.id, approve)
    assert row.expires_at - (row.decided_at or row.asked_at) == timedelta(seconds=seconds)
    assert desk.ask().id == row.id
    end(row)
    assert desk.ask().id != row.id
    with pytest.raises(NotPending):
        desk.decide(row.id)


def test_an_approval_that_is_handed_back_counts_before_a_later_request(desk):
    first = desk.decide(desk.ask().id)
    Approval.unscoped.update(state="used")
    assert desk.ask().id != first.id
    first.save()
    assert desk.ask().id == first.id


def change_approvers_and_back(desk):
    desk.set_policy(approvers=[APPROVER])
    desk.set_policy()


def leave_and_return(desk):
    remove(desk, APPROVER)
    with desk.editing() as edit:
        save_member(edit, email=APPROVER, role="approver")


def deactivate(desk):
    User.objects.filter(email=APPROVER).update(is_active=False)


@pytest.mark.parametrize("change", [change_approvers_and_back, leave_and_return, deactivate])
def test_an_approval_ends_with_what_it_rests_on(desk, change):
    approved = desk.decide(desk.ask().id)
    change(desk)
    assert desk.ask().id != approved.id


def test_other_changes_leave_an_approval_standing(desk):
    approved = desk.decide(desk.ask().id)
    remove(desk, SECOND)
    desk.set_policy(wait_seconds=5)
    desk.set_policy("other", tools=["x"], approvers=[APPROVER])
    assert desk.ask().id == approved.id


def test_a_new_approver_must_be_a_member(desk):
    with pytest.raises(ValidationError, match=r"nobody@example.com.* is not a member"):
        desk.set_policy(approvers=[APPROVER.upper(), "nobody@example.com"])


def test_only_a_named_member_decides_and_only_once(desk):
    row = desk.ask()
    with desk.editing() as edit:
        save_member(edit, email="owner@example.com", role="owner")
    remove(desk, SECOND)
    User.objects.filter(email=SECOND).update(is_operator=True)
    for email in ("owner@example.com", SECOND):
        with pytest.raises(PermissionDenied):
            desk.decide(row.id, by=email)
    desk.decide(row.id, approve=False)
    with pytest.raises(NotPending):
        desk.decide(row.id)
    assert desk.ask().state == "denied"


@pytest.mark.parametrize(
    ("subject", "actors"), [("Approver@Example.com", ()), (f"okta:{APPROVER}", ()), ("customer", (APPROVER,))]
)
def test_the_requester_cannot_decide(desk, subject, actors):
    row = desk.ask(caller=replace(desk.caller(subject), token=Token("id", "issuer", actors=actors)))
    with pytest.raises(PermissionDenied, match="another approver"):
        desk.decide(row.id)
    assert desk.decide(row.id, by=SECOND).state == "approved"


def test_a_removed_policys_request_cannot_be_decided(desk):
    row = desk.ask()
    with desk.editing() as edit:
        retire_policy(edit, row.policy)
    with pytest.raises(NotPending):
        desk.decide(row.id)


def test_a_reason_loses_what_must_stay_erasable(desk):
    with desk.editing() as edit:
        save_backend(edit, name="b", kind="openai", url="https://example.com", api_key="plain-provider-words")
        save_policy(edit, name="g", kind="guardrail", spec={"patterns": {"ticket": r"TCK-\d+"}})
    row = desk.ask(caller=desk.caller("okta:Customer-7"))
    with pytest.raises(ValidationError, match="500 characters"):
        desk.decide(row.id, reason="x" * 501)
    typed = f"OK\0\u202e,\ncustomer-7 of pat@corp.io, TCK-12, {KEY} plain-provider-words"
    assert desk.decide(row.id, reason=typed).reason == (
        "OK, [redacted:subject] of [redacted:email], [redacted:ticket], [redacted:api_key] "
        "[redacted:backend_key]"
    )


def test_details_are_sealed_redacted_and_dropped_later(desk):
    row = desk.ask({"note": "private words", "key": KEY, "id": 2**70}, desk.caller("customer-7"))
    stored = repr(list(Approval.unscoped.values()))
    assert "private" not in stored
    assert "customer-7" not in stored
    details = open_details(row)
    assert json.loads(details.arguments.text) == {
        "note": "private words",
        "key": "[redacted:api_key]",
        "id": 2**70,
    }
    assert (details.subject, details.arguments.is_redacted) == ("customer-7", True)
    for hours, kept in ((23, [True]), (25, [False]), (31 * 24, [])):
        end(row, timedelta(hours=hours))
        tasks.forget_ended_approvals()
        assert [each.sealed is not None for each in Approval.unscoped.all()] == kept


def test_no_member_hides_behind_another_with_a_redacted_key(desk):
    shown = open_details(desk.ask({KEY: 900, KEY + "b2": 1})).to_decide
    assert list(json.loads(shown.text).values()) == [900, 1]
    assert KEY not in shown.text


@pytest.mark.parametrize("value", ["x" * 100_000, "x" * 700_000, [0] * 20_000, 1e999, "\ud800"], ids=range(5))
def test_arguments_that_cannot_be_shown_whole_are_refused(desk, value):
    with pytest.raises(Refusal, match="cannot be shown") as raised:
        desk.ask({"a": value})
    assert raised.value.code == "invalid_arguments"
    assert not Approval.unscoped.exists()


def test_pending_requests_are_bounded_for_each_subject_and_agent(desk, monkeypatch):
    monkeypatch.setattr(requests, "MAX_PENDING_PER_SUBJECT", 2)
    monkeypatch.setattr(requests, "MAX_PENDING_PER_AGENT", 3)
    noisy = desk.caller("noisy")
    first, _ = (desk.ask({"n": n}, noisy) for n in range(2))
    with pytest.raises(Refusal, match="2 requests for this subject"):
        desk.ask({"n": 2}, noisy)
    desk.ask({"n": 3})
    with pytest.raises(Refusal, match="3 of this agent's"):
        desk.ask({"n": 4})
    assert desk.ask({"n": 0}, noisy).id == first.id
    desk.decide(first.id)
    assert desk.ask({"n": 4}).state == "pending"
