"""Every mix of filters finds just what it should, and reads no more of a long history than of a short one."""

import itertools
import random
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode
from uuid import UUID

import pytest
from django.db import connection
from django.test import RequestFactory

from controlplane.dashboard import paging
from controlplane.dashboard.filters import ReceiptFilter, SessionFilter
from gateway.journal.ids import first_id_at
from gateway.models import Receipt, Session
from tenants.actions.agents import retire_agent, save_agent
from tenants.actions.editing import editing
from tenants.models import Agent, subject_key
from tenants.roles import COMMAND_LINE
from tests.controlplane.dashboard.reading import link, words

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC)
DAYS = {"since": ["2026-03-05"], "until": ["2026-03-09"]}


@pytest.fixture
def add_sessions(acme, closed):
    """Rows like a real session's, an hour apart and ever older. `varied` ones differ in every way."""
    with editing(COMMAND_LINE, acme) as edit:
        retire_agent(edit, save_agent(edit, name="twice"))
        save_agent(edit, name="twice")
        save_agent(edit, name="rare")
    agents, subject = list(Agent.of(acme)), subject_key(acme.journal_key(), "ann")
    row, chance, hours = Session.unscoped.values().get(), random.Random(5), itertools.count()

    def add(count, varied):
        sessions = []
        for hour in itertools.islice(hours, count):
            opened = NOON - timedelta(hours=hour)
            key = UUID(first_id_at(opened.timestamp())[:-8] + chance.randbytes(4).hex())
            fields = {"id": key, "opened_at": opened, "name": f"ticket-{hour}", "name_key": key.hex}
            if varied:
                fields |= {
                    "agent_id": chance.choice(agents).pk,
                    "state": chance.choice(["closed"] * 4 + Session.State.values),
                    "subject_key": chance.choice(["", subject]),
                    "uncertain": chance.random() < 0.3,
                    chance.choice(["refused_calls", "blocked_tool_calls"]): chance.randrange(2),
                } | chance.choice([{}, {"name": str(key), "name_key": ""}])
            sessions.append(Session(**row | fields))
        Session.unscoped.bulk_create(sessions)
        Receipt.unscoped.bulk_create(
            Receipt(session=each, tenant=acme, issued_at=NOON, complete=not each.uncertain)
            for each in sessions
            if each.state == "closed"
        )

    return add


def mixes(**options):
    for values in itertools.product(*([None, *values] for values in options.values())):
        yield {name: value for name, value in zip(options, values, strict=True) if value}


def read(kind, tenant, url, size=paging.PAGE_SIZE):
    return kind(RequestFactory().get(url), COMMAND_LINE, tenant).page(size)


def walk(kind, tenant, query, size):
    url, found = f"/?{urlencode(query)}", []
    while url:
        page = read(kind, tenant, url, size)
        assert len(page.rows) <= size
        url, found = page.next, found + [row.pk for row in page.rows]
    return found


def test_pages_together_hold_each_match_once(acme, add_sessions, monkeypatch):
    add_sessions(160, varied=True)
    monkeypatch.setattr(paging, "SCANNED_ROWS", 40)
    sessions = list(Session.of(acme).select_related("agent").order_by("-id"))
    ann = subject_key(acme.journal_key(), "ann")
    tests = {
        "agent": lambda session, name: session.agent.name == name,
        "state": lambda session, state: session.state == state,
        "name": lambda session, text: text.lower() in session.name,
        "subject": lambda session, _: session.subject_key == ann,
        "refused": lambda session, flag: (
            bool(session.refused_calls + session.blocked_tool_calls) == (flag == "true")
        ),
        "complete": lambda session, flag: session.uncertain == (flag == "false"),
        "since": lambda session, day: str(session.opened_at.date()) >= day,
        "until": lambda session, day: str(session.opened_at.date()) <= day,
    }

    def matches(rows, query):
        return [row.pk for row in rows if all(tests[name](row, value) for name, value in query.items())]

    every = list(
        mixes(
            agent=["rare", "twice"],
            state=["open", "closed"],
            name=["TICKET-1", "A"],
            subject=["ann"],
            refused=["true", "false"],
            **DAYS,
        )
    )
    for query in [each for each in every if len(each) == 1] + random.Random(5).sample(every, 40):
        assert walk(SessionFilter, acme, query, 25) == matches(sessions, query), query
    signed = [session for session in sessions if session.state == "closed"]
    for query in mixes(agent=["rare", "twice", "nobody"], complete=["true", "false"], until=DAYS["until"]):
        assert walk(ReceiptFilter, acme, query, 25) == matches(signed, query), query


def test_a_short_page_says_how_far_it_searched_and_an_id_comes_first(acme, owner, add_sessions, monkeypatch):
    add_sessions(30, varied=False)
    monkeypatch.setattr(paging, "SCANNED_ROWS", 20)
    first = owner.get("/tenants/acme/sessions/?name=ticket-29")
    assert "Searched back to 2026-03-09 18:00:00" in words(first)
    assert "No session" not in words(first)
    (oldest,) = owner.get(link(first, "Search further")).context["page"].rows

    Session.of(acme).filter(name="ticket-3").update(name=f"child-of-{oldest.id}")
    child = Session.of(acme).get(name__startswith="child")
    for size in (1, 50):
        assert walk(SessionFilter, acme, {"name": oldest.id}, size) == [oldest.id, child.id]


def test_no_filter_reads_more_as_history_grows(acme, add_sessions, monkeypatch):
    monkeypatch.setattr(paging, "SCANNED_ROWS", 60)
    options = {
        "agent": ["bot", "rare", "twice"],
        "state": ["closing", "closed"],
        "name": ["nowhere", "ffff"],
        "subject": ["ann", "customer-7"],
        "refused": ["true"],
        "since": ["2020-01-01"],
    }
    queries = [(SessionFilter, query) for query in mixes(**options) if len(query) < 3]
    queries += [(ReceiptFilter, query) for query in mixes(agent=options["agent"], complete=["true", "false"])]

    def steps(kind, query):
        counted = []
        connection.connection.set_progress_handler(lambda: counted.append(1), 100)
        read(kind, acme, f"/?{urlencode(query)}")
        connection.connection.set_progress_handler(None, 0)
        return len(counted)

    add_sessions(100, varied=False)
    before = [steps(*each) for each in queries]
    add_sessions(700, varied=False)
    for each, few in zip(queries, before, strict=True):
        assert steps(*each) <= few + 10, each


# PostgreSQL plans by statistics, which a table this small does not have.
test_no_filter_reads_more_as_history_grows.__test__ = connection.vendor == "sqlite"
