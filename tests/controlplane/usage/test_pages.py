"""The overview, usage and budgets, as pages and over REST."""

import csv
import io
from datetime import UTC, datetime, timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext

from controlplane.usage import charts
from gateway.mcp.tables import BackendHealth
from gateway.models import Alert, Ledger
from gateway.receipts.events import Outcome
from tenants.actions.agents import save_agent
from tenants.actions.editing import editing
from tenants.models import Backend, Policy, subject_key
from tenants.roles import COMMAND_LINE
from tests.controlplane.dashboard.reading import words
from tests.controlplane.usage.feeding import DAY, Feeder
from tests.support.journal import Recorder

OVERVIEW, USAGE, BUDGETS = (f"/tenants/acme/{name}/" for name in ("overview", "usage", "budgets"))
USD = 10**9


def queries_of(client, url):
    with CaptureQueriesContext(connection) as queries:
        assert client.get(url).status_code == 200
    return len(queries)


def test_the_overview_charts_the_top_few_and_the_rest(acme, owner):
    assert owner.get("/tenants/acme/").url == OVERVIEW
    assert "Get started" in words(owner.get(OVERVIEW))
    Recorder(acme).refuse(None, model="<i>nope</i>")
    with editing(COMMAND_LINE, acme) as edit:
        for number in range(1, 8):
            save_agent(edit, name=f"a{number}")
    feeder = Feeder(acme)
    feeder.call(cost=14 * USD, ago=100 * DAY, ms=100)
    feeder.flush()
    few = queries_of(owner, OVERVIEW + "?by=model")
    for number in range(1, 8):
        feeder.call(f"m{number}", agent=f"a{number}", cost=number * USD, estimated=True, unpriced=number == 1)
    feeder.call("pay", tool=True, ms=2, is_error=True)
    feeder.flush()
    assert queries_of(owner, OVERVIEW + "?by=model") == few

    page = words(owner.get(OVERVIEW + "?period=90d"))
    assert "Spend ≥ $28.00 ↑Up 10" in page  # twice as much, in a little less time
    assert "Estimated Unpriced Calls 8" in page
    assert "a7 $7.00 a6 $6.00 a5 $5.00 a4 $4.00 a3 $3.00 Other $3.00" in page
    assert "$7.00 $6.00 $5.00 $4.00 $3.00 $3.00 $28.00" in page
    by_model = owner.get(OVERVIEW + "?by=model&period=24h")
    assert "&lt;i&gt;nope" in by_model.text
    assert "<i>nope" not in by_model.text
    assert "ToolCalls RefusalsErrors p50p95 pay 1 0 1 2 ms" in words(owner.get(USAGE + "?by=tool"))
    by_tool = owner.get(OVERVIEW + "?by=tool&period=30d&latency=p95").context["charts"]
    assert [(chart.title, [layer.overall for layer in chart.layers]) for chart in by_tool] == [
        ("Calls", ["1"]),
        ("Errors", ["1"]),
        ("Refusals", []),
        ("Latency", ["2 ms"]),
    ]
    assert owner.get(OVERVIEW + "?period=ever").status_code == 400


def test_bars_stack_to_the_scale_of_their_axis():
    layers = [charts.Layer("a", "1", [10, 0], 10), charts.Layer("b", "2", [25, 20], 45)]
    chart = charts.draw("Calls", layers, ["x", "y"], stacked=True, write=str, level=str)
    assert [(tick.at, tick.label) for tick in chart.levels[::2]] == [("100", "0"), ("50", "20"), ("0", "40")]
    assert chart.layers[1].path == "M65.0 75.00v-62.50h370.0v62.50zM565.0 100.00v-50.00h370.0v50.00z"


def test_a_member_sees_only_their_own_use(acme, signed_in):
    member = signed_in("member")
    Recorder(acme, "secret-agent").call(None)
    assert "You have made no call yet" in words(member.get(OVERVIEW))
    Recorder(acme, subject="member@example.com").call(None)
    feeder = Feeder(acme)
    feeder.call("theirs", subject="admin@example.com", cost=77 * USD)
    feeder.call("mine", subject="member@example.com", cost=5 * USD)
    feeder.flush()
    for url in (OVERVIEW + "?", USAGE + "?", USAGE + "csv/?"):
        text = "".join(member.get(f"{url}by={by}").text for by in ("agent", "model"))
        assert "mine" in text
        assert not [word for word in ("theirs", "secret-agent", "openai", "$77", "$82") if word in text]
    assert "No calls in these days" in words(member.get(USAGE + "?model=theirs"))


def test_usage_is_the_same_on_the_page_over_rest_and_as_csv(acme, rival, owner, rest):
    feeder, other = Feeder(acme), Feeder(rival)
    formulas = ["=1+1", " @SUM(A1)", "-2", "a;+b", 'x\n"=y']
    for number, name in enumerate(formulas):
        feeder.call(name, cost=number + 1, ago=DAY)
    feeder.call("fast", cost=3 * USD, input_tokens=7, estimated=True)
    feeder.call("old", ago=40 * DAY)
    other.call("fast", cost=USD)
    feeder.flush()
    other.flush()
    today = datetime.fromtimestamp(feeder.now, UTC).date()

    days = rest.get("usage/").json()["results"]
    assert [(day["group"], day["model_calls"], day["cost_usd_nanos"]) for day in days] == [
        (str(today), 1, 3 * USD),
        (str(today - timedelta(1)), 5, 15),
    ]
    first = rest.get("usage/?by=model&limit=4").json()
    second = rest.client.get(first["next"]).json()
    assert [row["group"] for row in first["results"] + second["results"]] == ["fast", *formulas[::-1]]
    assert second["next"] is None
    assert len(rest.get(f"usage/?model=old&since={today - timedelta(40)}").json()["results"]) == 1
    assert "fast Estimated $3.00 1 0 0 7 0" in words(owner.get(USAGE + "?by=model"))

    file = rest.client.get(rest.prefix + "usage/csv/?by=model", headers={"Accept": "text/csv"})
    assert file.content == owner.get(USAGE + "csv/?by=model").content
    rows = list(csv.DictReader(io.StringIO(file.text, newline="")))
    assert [row["model"] for row in rows] == ["fast", "x\n'\"=y", "a;'+b", "'-2", "' @SUM(A1)", "'=1+1"]
    assert (rows[0]["estimated"], rows[-1]["cost_usd"]) == ("1", "0.000000001")

    for query in (
        "since=soon",
        "since=2020-01-01",
        "since=9999-01-01",
        "by=x",
        "by=tool&agent=bot",
        "tool=%00",
    ):
        assert rest.get(f"usage/?{query}").status_code == 400
        assert (
            owner.get(f"{USAGE}?{query}").status_code == owner.get(f"{USAGE}csv/?{query}").status_code == 400
        )
    assert rest.get("usage/?cursor=-1").status_code == owner.get(USAGE + "?cursor=x").status_code == 400
    for edge in ("0001-01-01", "9999-12-31"):
        assert rest.get(f"usage/?until={edge}").json()["results"] == []


def test_health_follows_what_backends_did_and_not_what_callers_did(acme, rest):
    feeder = Feeder(acme)

    def after(*outcomes):
        for outcome, status, code in outcomes:
            feeder.call(outcome=outcome, status=status, error_code=code)
        feeder.flush()
        health = rest.get("backend-health/openai/").json()
        return health["status"], health["recent_faults"], health["problem"]

    answered, overloaded = (Outcome.COMPLETED, 200, ""), (Outcome.FAILED, 503, "upstream_error")
    assert after((Outcome.CANCELLED, None, ""), (Outcome.CUT, 200, "budget_exceeded")) == ("unused", 0, "")
    assert after((Outcome.FAILED, 400, "upstream_error")) == ("up", 0, "")
    assert after(overloaded) == ("degraded", 1, "It answered with status 503.")
    unreachable = Outcome.NOT_SENT, None, "upstream_unreachable"
    assert after(overloaded, unreachable) == ("down", 3, "It could not be reached.")
    assert after(answered)[0] == "degraded"
    assert after(*[answered] * 28) == ("up", 1, "")

    tools = Backend.active(acme).get(name="tools")
    BackendHealth.unscoped.create(backend=tools, tenant=acme, problem="No answer.", since=datetime.now(UTC))
    newest = rest.get("backend-health/").json()["results"][0]
    assert (newest["name"], newest["status"], newest["problem"]) == ("tools", "down", "No answer.")


def test_budgets_show_the_present_period_under_the_present_caps(acme, owner, rest):
    assert "No budget yet" in words(owner.get(BUDGETS))
    override = {"holder": "vip", "max_usd": 50}
    rest.post("policies/", {"name": "all", "kind": "budget", "max_usd": 100, "max_turns": 9})
    rest.post("policies/", {"name": "chat", "kind": "budget", "per": "session", "max_turns": 5})
    rest.post("policies/", {"name": "pace", "kind": "rate", "max_requests": 10, "max_concurrent": 4})
    each = {"name": "each", "kind": "budget", "per": "subject", "period": "month", "max_usd": 10}
    rest.post("policies/", each | {"overrides": [override]})
    month, policies = f"{datetime.now(UTC):%Y-%m}", {row.name: row for row in Policy.active(acme)}

    def ledger(policy, meter, holder, period, spent, held=0):
        name = f"{policy}#{policies[policy].pk}/{meter}/{holder}/{period}"
        values = {"meter": meter, "holder": holder, "period": period, "spent": spent, "held": held, "cap": 1}
        return Ledger.unscoped.create(name=name, tenant=acme, policy=policies[policy], **values)

    def alert(on):
        Alert.unscoped.create(
            tenant=acme, ledger=on, time=datetime.now(UTC), percent=80, spent=8 * USD, cap=10 * USD
        )

    ledger("all", "usd", "tenant", "total", 30 * USD, 2 * USD)
    ledger("chat", "turns", "session:bot::a:b", "total", 2)
    ledger("pace", "concurrent", "tenant", "", 0, 3)
    ledger("each", "usd", f"subject:{subject_key(acme.journal_key(), 'vip')}", month, 20 * USD)
    alert(ledger("each", "usd", "subject:past", "2020-01", 10 * USD))
    few = queries_of(owner, BUDGETS)
    for number in range(60):
        ledger("each", "usd", f"subject:0{number:02}", month, USD)
    alert(ledger("each", "usd", "subject:zz", month, 9 * USD))
    assert queries_of(owner, BUDGETS) == few

    page = words(owner.get(BUDGETS))
    assert "$100.00 32% $30.00 $2.00 $68.00" in page
    assert "9 model turns 0% 0 0 9" in page
    assert "Session a:b of bot 5 model turns 5 model turns 40%" in page
    assert "4 calls at once 75% 0 3 1" in page
    assert "Show every subject" in page
    assert "Subject zz 80% of $10.00" in page
    first = owner.get(BUDGETS + "?policy=each")
    shown = words(first) + words(owner.get(first.context["page"].next))
    assert shown.count("Subject ") == 62
    assert "$50.00 40% $20.00 $0.00 $30.00" in words(owner.get(BUDGETS + "?policy=each&holder=vip"))
    assert owner.get(BUDGETS + "?policy=none").status_code == 404

    Recorder(acme).refuse(None)
    assert "All budgets each Subject zz $1.00 left of $10.00" in words(owner.get(OVERVIEW))
