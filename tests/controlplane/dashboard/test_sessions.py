"""The session list."""

import json
import shlex

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from controlplane.dashboard.formats import dollars
from controlplane.dashboard.paging import PAGE_SIZE
from tenants.actions.editing import editing
from tenants.actions.routes import retire_route, save_route
from tenants.models import ModelRoute
from tenants.roles import COMMAND_LINE
from tests.controlplane.dashboard.reading import link, words
from tests.support.journal import Recorder

LIST = "/tenants/acme/sessions/"


def names(response):
    return [session.name for session in response.context["page"].rows]


def test_the_empty_list_shows_how_to_make_a_first_call(owner, settings):
    settings.COUNTERSIGN_PUBLIC_URL = "https://gw.example.com"
    page = words(owner.get(LIST))
    assert "curl https://gw.example.com/t/acme/v1/chat/completions" in page
    assert "--tenant acme --agent bot" in page
    assert '"model": "fast"' in page


def test_a_models_name_cannot_break_out_of_the_example_command(owner, acme):
    with editing(COMMAND_LINE, acme) as edit:
        retire_route(edit, ModelRoute.active(acme).get())
        save_route(edit, name="'$(id)'", targets=[("openai", "")])
    page = words(owner.get(LIST))
    assert json.loads(shlex.split(page[page.index("-d ") :].removesuffix("Copy"))[1])["model"] == "'$(id)'"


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


@pytest.mark.parametrize("query", ["state=gone", "cursor=x", "name=%00", f"name={'x' * 200}"])
def test_a_bad_query_is_a_400(owner, query):
    assert owner.get(f"{LIST}?{query}").status_code == 400


def test_pages_keep_the_filter_and_a_fixed_number_of_queries(owner, recorder, django_assert_num_queries):
    recorder.call("s0")
    with CaptureQueriesContext(connection) as for_one:
        owner.get(LIST)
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
