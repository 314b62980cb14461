"""The switches, and the tenant's settings: on pages, over REST and in the admin."""

import yaml

from gateway.journal.closing import stop_session
from gateway.models import Session
from tenants.actions.agents import retire_agent, save_agent
from tenants.actions.editing import editing
from tenants.models import Agent, Change, Tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot
from tests.controlplane.conftest import PROVIDER_KEY
from tests.controlplane.dashboard.reading import words
from tests.support.journal import evidence_of

SETTINGS = "/tenants/acme/settings/"


def suspended(slug="acme"):
    return load_snapshot(Tenant.objects.get(slug=slug)).suspended


def test_a_switch_is_logged_shown_and_lifted_only_on_purpose(acme, rival, signed_in, rest):
    admin = signed_in("admin")
    assert signed_in("auditor").post(f"{SETTINGS}suspend/").status_code == 403
    assert admin.post(f"{SETTINGS}suspend/nobody/").status_code == 404
    assert (
        "Nothing was suspended" in admin.post(f"{SETTINGS}suspend/", {"reason": "x" * 501}, follow=True).text
    )
    assert not suspended()

    back = admin.post(
        f"{SETTINGS}suspend/bot/", {"reason": "<b>Ticket</b> 7", "next": "/tenants/acme/tools/"}
    )
    assert back.url == "/tenants/acme/tools/"
    assert admin.post(f"{SETTINGS}suspend/", {"next": "//example.com/"}).url == SETTINGS
    assert (suspended(), suspended("rival")) == ({"", "bot"}, set())
    assert "<b>Ticket</b> 7" in words(admin.get(SETTINGS))
    assert "Acme Labs is suspended" in words(signed_in("member").get("/tenants/acme/sessions/"))
    assert rest.get("").json()["suspended"]

    with editing(COMMAND_LINE, acme) as edit:
        retire_agent(edit, Agent.active(acme).get())
        save_agent(edit, name="bot", team="new")
    assert suspended() == {"", "bot"}
    for path in ("resume/", "resume/bot/", "resume/bot/"):
        assert admin.post(SETTINGS + path).status_code == 302
    assert not suspended()
    assert "is suspended" not in words(admin.get(SETTINGS))
    changes = Change.of(acme).filter(kind="suspension", actor="admin@example.com").order_by("id")
    assert list(map(str, changes)) == [
        "added suspension agent bot",
        "added suspension whole tenant",
        "removed suspension whole tenant",
        "removed suspension agent bot",
    ]
    assert "Ticket" not in str(list(changes.values()))


def test_only_an_operator_lifts_an_operators_suspension(acme, owner, operator, rest):
    for body in ({}, {"agent": ""}, {"agent": "nobody"}):
        assert rest.post("suspensions/", body or "{}").status_code == 400
    made = rest.post("suspensions/", {"agent": None, "reason": "Ours"}).json()
    assert (made["agent"], made["by_operator"]) == (None, False)
    assert operator.post("/admin/tenants/suspension/add/", {"tenant": acme.pk}).status_code == 302
    assert rest.post("suspensions/", {"agent": None}).json()["by_operator"]
    assert rest.delete(f"suspensions/{made['id']}/").status_code == 403
    assert owner.post(f"{SETTINGS}resume/").status_code == 403
    assert "Only an operator can resume" in words(owner.get(SETTINGS))

    for action, expected in (("resume_selected", set()), ("suspend_selected", {""})):
        operator.post("/admin/tenants/tenant/", {"action": action, "_selected_action": acme.pk})
        assert suspended() == expected
    (standing,) = rest.get("suspensions/").json()["results"]
    link = f"/admin/tenants/suspension/{standing['id']}/delete/"
    assert link in operator.get(f"/admin/tenants/tenant/{acme.pk}/change/").text
    operator.post(link, {"post": "yes"})
    own = rest.post("suspensions/", {"agent": "bot"}).json()
    assert rest.delete(f"suspensions/{own['id']}/").status_code == 204
    assert not suspended()


def test_a_name_is_never_overwritten_unawares_and_the_configuration_downloads(acme, owner, rest, rest_as):
    read = rest.get("")
    assert read.json()["addresses"]["mcp"] == "http://testserver/t/acme/mcp"
    assert rest.client.get(rest.prefix, headers={"If-None-Match": read["ETag"]}).status_code == 304
    assert rest_as("auditor").patch("", {"name": "Theirs"}).status_code == 403
    assert rest.patch("", {"name": "a\nb"}).status_code == 400
    assert rest.patch("", read.json() | {"name": "Theirs", "slug": "other"}).json()["slug"] == "acme"
    stale = {"content_type": "application/json", "headers": {"If-Match": read["ETag"]}}
    assert rest.client.patch(rest.prefix, {"name": "Stale"}, **stale).status_code == 412

    overtaken = owner.post(SETTINGS, {"name": "Mine", "seen": "Acme Labs"})
    assert (overtaken.status_code, 'value="Mine"' in overtaken.text) == (409, True)
    assert owner.post(SETTINGS, {"name": "Mine", "seen": overtaken.context["seen"]}).status_code == 302
    assert rest.get("").json()["name"] == "Mine"

    file = owner.get(f"{SETTINGS}export/")
    assert file["Content-Disposition"] == 'attachment; filename="acme.yaml"'
    assert yaml.safe_load(file.text)["agents"] == [{"name": "bot"}]
    assert PROVIDER_KEY not in file.text


def test_a_stop_reaches_a_closing_session_and_its_successor_but_changes_no_receipt(recorder, closed):
    stop_session(closed)
    assert closed.stop_reason == "requested"

    running = recorder.admit("chat")
    closing = recorder.close(recorder.session(running.written[0]))
    successor = recorder.call("chat")
    stop_session(closing)
    assert (closing.state, recorder.settle(running).state) == ("closing", "closed")
    successor.refresh_from_db()
    assert [evidence_of(each).receipt.stop_reason for each in (closing, successor)] == ["stopped"] * 2

    refused = recorder.admit("chat")
    recorder.commit(refused)  # as when the commit's answer was lost
    holder = Session.unscoped.get(previous_id=successor.id)
    assert (refused.refusal.code, holder.is_one_shot, holder.refused_calls) == ("session_stopped", True, 1)
    assert recorder.admit("another").refusal is None
