"""The session list."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from controlplane.dashboard.formats import dollars
from controlplane.dashboard.paging import PAGE_SIZE
from tests.controlplane.dashboard.reading import link, page_of, words
from tests.support.journal import Recorder

LIST = "/tenants/acme/sessions/"


def names(response):
    return [session.name for session in response.context["page"].rows]


def test_filters(owner, recorder, acme):
    refund = recorder.close(recorder.call("Refund-1"))
    recorder.call("refund-2")
    Recorder(acme, "other").call("triage")
    for query, expected in {
        "": ["triage", "refund-2", "Refund-1"],
        "agent=other": ["triage"],
        "state=closed": ["Refund-1"],
        "name=REFUND": ["refund-2", "Refund-1"],
        "name=refund&state=open&agent=bot": ["refund-2"],
        f"name={refund.id}": ["Refund-1"],
        "name=%25": [],
    }.items():
        assert names(owner.get(f"{LIST}?{query}")) == expected
    assert "No session matches" in words(owner.get(f"{LIST}?agent=nobody"))


def test_a_bad_query_is_a_400(owner):
    for query in ("state=gone", "cursor=x", "name=%00", f"name={'x' * 200}", "since=soon", "refused=ture"):
        assert owner.get(f"{LIST}?{query}").status_code == 400
    assert owner.get(f"{LIST}?since=0001-01-01&until=9999-12-31").status_code == 200


def test_a_member_sees_their_own_sessions_and_no_other_agent(signed_in, acme):
    own = Recorder(acme, subject="member@example.com")
    mine = own.close(own.call("mine"))
    Recorder(acme, "secret-agent", subject="customer-7").call("theirs")
    other = Recorder(acme).refuse("mine")
    member = signed_in("member")
    for query in ("", "name=e", "agent=bot", "state=closed", "refused=false"):
        page = member.get(f"{LIST}?{query}")
        assert names(page) == ["mine"]
        assert "secret-agent" not in page.text
    for query in ("subject=customer-7", "state=open", "refused=true", f"name={other.id}"):
        assert names(member.get(f"{LIST}?{query}")) == []
    assert member.get(page_of(other)).status_code == 404
    assert member.get(link(member.get(page_of(mine)), "Public keys")).status_code == 200


def test_stopping_and_the_sessions_of_one_name(owner, rest_as, recorder):
    first = recorder.close(recorder.call("chat"))
    second = recorder.call("chat")
    assert link(owner.get(page_of(first)), "A later session") == page_of(second)
    assert link(owner.get(page_of(second)), "An earlier session") == page_of(first)
    stopped = owner.post(page_of(second, "stop/"), follow=True)
    assert "Stopped on request" in words(stopped)
    assert link(stopped, "A later session") is None

    busy = recorder.session(recorder.admit("busy").written[0])
    assert rest_as("auditor").post(f"sessions/{busy.id}/stop/").status_code == 403
    answer = rest_as("admin").post(f"sessions/{busy.id}/stop/")
    assert (answer.status_code, answer.json()["stop_reason"]) == (202, "stopped")


def test_pages_keep_the_filter_and_a_fixed_number_of_queries(owner, recorder, django_assert_num_queries):
    recorder.call("s0")
    with CaptureQueriesContext(connection) as for_one:
        owner.get(f"{LIST}?agent=bot")
    fixed = len(for_one)
    for number in range(1, PAGE_SIZE + 2):
        recorder.refuse(f"s{number}")
    with django_assert_num_queries(fixed):
        first = owner.get(f"{LIST}?agent=bot")
    recorder.call("arrived-meanwhile")
    second = owner.get(link(first, "Older"))
    assert names(first) + names(second) == [f"s{number}" for number in reversed(range(PAGE_SIZE + 2))]
    assert (link(second, "Older"), link(second, "Newest")) == (None, f"{LIST}?agent=bot")


@pytest.mark.parametrize(
    ("nanos", "shown"),
    [
        (0, "$0.00"),
        (1, "$0.000000001"),
        (74_000, "$0.000074"),
        (12_345_678, "$0.0123"),
        (500_000_000, "$0.50"),
        (999_999_999, "$1.00"),
        (1_234_567_000_000, "$1,234.57"),
    ],
)
def test_no_charge_is_rounded_to_nothing(nanos, shown):
    assert dollars(nanos) == shown
