"""Ledgers and alerts, over REST and in the admin. The browser test has ones that real calls made."""

import time
from urllib.parse import quote

import pytest
from django.contrib.admin.utils import quote as admin_quote
from django.utils import timezone

from gateway.ledgers.windows import Window
from gateway.models import Alert, Ledger
from tenants.models import Policy, subject_key
from tests.controlplane.dashboard.reading import words

MARKUP = "<i>mark</i>"


@pytest.fixture
def ledger(rest, acme):
    rest.post("policies/", {"name": "daily", "kind": "budget", "max_usd": 25})
    rest.post("policies/", {"name": "pace", "kind": "rate", "max_requests": 10})

    def add(policy="daily", meter="usd", holder="tenant", period="2030-01-31", **amounts):
        policy = Policy.active(acme).get(name=policy)
        return Ledger.unscoped.create(
            name=f"{policy}#{policy.pk}/{meter}/{holder}/{period}",
            tenant=acme,
            policy=policy,
            meter=meter,
            holder=holder,
            period=period,
            **{"spent": 0, "held": 0, "cap": 25 * 10**9} | amounts,
        )

    return add


def alert_on(ledger):
    return Alert.unscoped.create(
        tenant=ledger.tenant,
        ledger=ledger,
        time=timezone.now(),
        percent=80,
        spent=ledger.spent,
        cap=ledger.cap,
    )


def test_amounts_are_in_the_units_of_the_policy(rest_as, operator, ledger):
    alert_on(dollars := ledger(spent=20_000_000_001, held=100_000_000))
    ledger(meter="payout:refunds", spent=12_500_000)
    auditor = rest_as("auditor")
    read = auditor.get(f"ledgers/{quote(dollars.name)}/").json()
    assert (read["policy"], read["cap"], read["spent"], read["held"]) == ("daily", 25, 20.000000001, 0.1)
    assert read["remaining"] == 4.899999999
    assert auditor.get("ledgers/?meter=payout:refunds").json()["results"][0]["spent"] == 12.5
    [alert] = auditor.get("alerts/?policy=daily").json()["results"]
    assert (alert["ledger"], alert["percent"], alert["spent"]) == (dollars.name, 80, 20.000000001)
    assert "$20.000000001 $0.1 $25" in words(operator.get("/admin/gateway/ledger/?policy=daily"))
    assert "80% of $25" in words(operator.get("/admin/gateway/alert/?policy=daily"))


def test_a_rate_shows_only_what_is_still_in_its_window(rest, ledger):
    stored = b""
    for age, amount in ((5000, 7), (0, 2)):
        window = Window(stored, 3600, time.time() - age)
        window.add(amount)
        stored = window.stored()
    ledger("pace", "requests", period="3600s", spent=9, recent=stored)
    assert rest.get("ledgers/").json()["results"][0]["spent"] == 2


def test_lists_filter_and_page(rest, operator, acme, ledger):
    personal = ledger(holder=f"subject:{subject_key(acme.journal_key(), 'customer-7')}")
    alert_on(personal)
    names = {personal.name, ledger().name, ledger("pace", "concurrent", period="").name}
    assert [each["name"] for each in rest.get("ledgers/?subject=customer-7").json()["results"]] == [
        personal.name
    ]
    assert len(rest.get("ledgers/?policy=pace").json()["results"]) == 1
    for query, count in {
        "policy=daily": 1,
        "policy=pace": 0,
        "policy=dai": 0,
        "policy=Daily": 0,
        f"holder={personal.holder}": 1,
        "holder=tenant": 0,
    }.items():
        assert len(rest.get(f"alerts/?{query}").json()["results"]) == count, query
    assert "80%" not in words(operator.get("/admin/gateway/alert/?policy=pace"))
    first = rest.get("ledgers/?limit=2").json()
    assert {
        each["name"] for each in first["results"] + rest.client.get(first["next"]).json()["results"]
    } == names


def test_they_are_read_only_sealed_and_shown_as_text(rest, rest_as, rival, operator, ledger):
    alert = alert_on(ledger(holder=f"session:bot::{MARKUP}"))
    outsider = rest_as("owner", of=rival, at="rival")
    for noun, key in (("ledger", alert.ledger_id), ("alert", str(alert.pk))):
        path = f"{noun}s/{quote(key)}/"
        assert [each.status_code for each in (rest.get(path), rest.delete(path), outsider.get(path))] == [
            200,
            405,
            404,
        ]
        assert outsider.get(f"{noun}s/").json()["results"] == []
        page = f"/admin/gateway/{noun}/{admin_quote(key)}/change/"
        assert operator.post(page).status_code == 403
        for address in (page, f"/admin/gateway/{noun}/?q=mark"):
            shown = operator.get(address)
            assert MARKUP in words(shown)
            assert MARKUP not in shown.text
