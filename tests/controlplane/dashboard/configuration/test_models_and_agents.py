from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from tenants.actions.agents import AgentBatch
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.config_file.exporting import export_config
from tenants.models import Agent, ModelRoute
from tenants.roles import COMMAND_LINE
from tests.controlplane.dashboard.configuration.filling import ACME, errors, send, submit
from tests.controlplane.dashboard.reading import link, words


def test_a_model_keeps_its_targets_in_order_and_shows_the_catalogues_prices(owner, acme):
    page = "models/edit/fast/"
    assert "openai/gpt-4o-mini $0.15" in words(owner.get(ACME + page))
    targets = {"targets_backend": ["openai", "", "openai"], "targets_model": ["own-model", "", ""]}
    prices = words(owner.get(ACME + "models/prices/", {"stored": "gpt-4o-mini", **targets}))
    assert "own-model Not listed" in prices
    assert "gpt-4o-mini $0.15" in prices

    refused = submit(owner, page, **targets, price_input="0.000000001")
    assert errors(refused).keys() == {"price_output"}
    assert send(owner, refused, price_output="0").status_code == 302
    assert submit(owner, page).status_code == 302
    assert ModelRoute.active(acme).get().describe() == {
        "name": "fast",
        "targets": [{"backend": "openai", "model": "own-model"}, {"backend": "openai", "model": ""}],
        "price": {"input": "0.000000001", "output": "0"},
    }
    assert "Your own" in words(owner.get(ACME + "models/"))
    submit(owner, page, targets_model=["gpt-4o-mini", "own-model"], price_input="", price_output="")
    assert "$0.15 $0.60 A fallback is unpriced" in words(owner.get(ACME + "models/"))
    for backend, said in (("", "Target 1, backend"), ("tools", "of kind mcp"), ("a\0", "Null")):
        assert said in errors(submit(owner, page, targets_backend=backend, targets_model="m"))["targets"]

    for name in ("new", "a/../fast", "/x//y/", "q?#%2F*"):
        assert submit(owner, "models/new/?backend=openai", name=name).status_code == 302
        address = reverse("model", args=["acme", name])
        assert "/../" not in address
        assert owner.get(address).context["target"].name == name


def test_an_agents_page_has_its_settings_keys_and_policies(owner, acme, rest):
    for name, agents in (("for-all", []), ("for-bots", ["b*"]), ("for-others", ["other"])):
        rest.post("policies/", {"name": name, "kind": "tools", "agents": agents, "deny": ["x"]})
    hint = rest.post("agent-keys/", {"agent": "bot"}).json()["hint"]
    rest.patch("agents/bot/", {"allow_unsigned": True})
    submit(owner, "agents/edit/bot/", name="renamed", team="red", backends="tools", allow_personal_keys="on")

    assert submit(owner, "agents/edit/bot/", backends=["tools"] * 300).status_code == 302
    agent = rest.get("agents/bot/").json()
    assert (agent["team"], agent["backends"], agent["allow_personal_keys"]) == ("red", ["tools"], True)
    assert "allow_personal_keys: true" in export_config(acme)
    page = words(owner.get(ACME + "agents/edit/bot/"))
    assert all(each in page for each in (hint, "for-all", "for-bots", "Suspend agent"))
    assert "for-others" not in page
    assert agent["allow_unsigned"]
    assert "unsigned sessions" not in page

    submit(owner, "agents/remove/bot/")
    assert rest.get("agent-keys/").json()["results"] == []


def test_whoever_saves_second_sees_what_was_changed_meanwhile(owner, signed_in, acme):
    admin, page = signed_in("admin"), "agents/edit/bot/"
    submit(admin, page, team="long-ago")
    opened = owner.get(ACME + page)
    submit(admin, page, team="blue")
    submit(admin, page, backends="tools")

    overtaken = send(owner, send(owner, opened, team="not valid" * 10), team="green")
    assert overtaken.status_code == 409
    assert [change.after["backends"] for change in overtaken.context["their_changes"]] == [["tools"], []]
    assert "<del>long-ago</del>" in overtaken.text
    assert Agent.active(acme).get().team == "blue"
    send(owner, overtaken)
    assert Agent.active(acme).get().team == "green"


def test_many_agents_are_paged_searched_and_suggested_in_as_many_queries_as_a_few(owner, signed_in, acme):
    def add(numbers):
        with editing(COMMAND_LINE, acme) as edit:
            batch = AgentBatch(edit, {})
            for number in numbers:
                batch.add(
                    name=f"a{number}",
                    backends=["tools"],
                    allow_unsigned=False,
                    allow_personal_keys=False,
                    team="",
                )
            batch.save()
            for number in numbers[:8]:
                create_agent_key(edit, agent=f"a{number}", member="member@example.com")

    def queries():
        with CaptureQueriesContext(connection) as made:
            for page in ("agents/", "keys/", "changes/", "keys/new/", "issuers/new/", "backends/tools/edit/"):
                assert owner.get(ACME + page).status_code == 200
        return len(made)

    add(range(1))
    few = queries()
    add(range(1, 60))
    assert queries() == few

    first = owner.get(ACME + "agents/")
    rows = first.context["rows"] + owner.get(link(first, "Next")).context["rows"]
    assert [agent.name for agent, _ in rows] == [*sorted(f"a{number}" for number in range(60)), "bot"]
    assert [agent.name for agent, _ in owner.get(ACME + "agents/?q=A59").context["rows"]] == ["a59"]
    assert len(owner.get(ACME + "keys/?agent=a1").context["page"].rows) == 1
    for page in ("keys/", "settings/", "approvals/accepted/", "webhooks/deliveries/"):
        refused = owner.get(f"{ACME}{page}?cursor=x")
        assert (refused.status_code, "not a cursor" in refused.text) == (400, True), page

    assert "a59" not in owner.get(ACME + "keys/new/").text
    assert owner.get(ACME + "suggestions/?of=agents&q=59").json() == {"names": ["a59"]}
    member = signed_in("member")
    assert member.get(ACME + "suggestions/?of=agents").status_code == 403
    assert member.get(ACME + "suggestions/?of=personal-agents").json() == {"names": []}
