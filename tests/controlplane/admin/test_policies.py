"""Policies, through the forms that their specs give them."""

from html.parser import HTMLParser

import pytest

from tenants.models import Change, Policy
from tenants.policies.kinds import KINDS
from tests.controlplane.admin.test_config import changes_since, errors, url
from tests.tenants.config_file.support import EVERY_KIND, apply


class Submission(HTMLParser):
    """What a browser would send if the page were saved as it is."""

    def __init__(self, page):
        super().__init__()
        self.data, self._name, self._in_textarea = {}, None, False
        self.feed(page.text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self._in_textarea = tag == "textarea"
        self._name = attributes.get("name", self._name)
        is_sent = {"option": "selected" in attributes, "input": "name" in attributes}.get(tag)
        if attributes.get("type") == "checkbox":
            is_sent = "checked" in attributes
        if is_sent:
            default = "on" if attributes.get("type") == "checkbox" else ""
            self.data.setdefault(self._name, []).append(attributes.get("value", default).replace("\n", ""))

    def handle_data(self, text):
        if self._in_textarea:
            self.data[self._name] = text.removeprefix("\n").replace("\n", "\r\n")

    def handle_endtag(self, tag):
        self._in_textarea = False


def submit(client, address, **changes):
    return client.post(address, Submission(client.get(address)).data | changes)


def add(client, tenant, kind, **fields):
    return submit(
        client, url(Policy, "add") + f"?kind={kind}", **{"tenant": tenant.pk, "name": "p", **fields}
    )


def test_adding_starts_with_the_kind(operator):
    for address in (url(Policy, "add"), url(Policy, "add") + "?kind=other"):
        page = operator.get(address).text
        assert all(f'href="?kind={kind}"' in page for kind in KINDS)


def test_saving_any_kind_as_it_is_shown_changes_nothing(operator, acme):
    apply(EVERY_KIND + '  - {name: nudge, kind: loop, action: correct, message: "Stop.\\nThink.\\n"}\n')
    changes = Change.of(acme).count()
    for policy in Policy.active(acme):
        assert submit(operator, url(Policy, policy.pk, "change")).status_code == 302, policy
    assert Change.of(acme).count() == changes


def test_a_budget_is_added_changed_and_removed_through_the_actions(operator, acme):
    overrides = '[{"holder": "bot", "max_usd": 2.50}]'
    add(operator, acme, "budget", per="agent", max_usd=" 0.10", agents="ci-*\r\n\r\nbot", overrides=overrides)
    policy = Policy.active(acme).get(name="p")
    assert policy.agents == ["bot", "ci-*"]
    assert policy.spec == {
        "per": "agent",
        "max_usd": "0.1",
        "overrides": [{"holder": "bot", "max_usd": "2.5"}],
    }
    submit(operator, url(Policy, policy.pk, "change"), overrides="", agents="", kind="loop")
    policy.refresh_from_db()
    assert (policy.kind, policy.agents, policy.spec) == ("budget", [], {"per": "agent", "max_usd": "0.1"})
    operator.post(url(Policy, policy.pk, "delete"), {"post": "yes"})
    assert changes_since(acme) == ["added policy", "changed policy", "removed policy"]


@pytest.mark.parametrize(
    ("kind", "fields", "field", "words"),
    [
        ("models", {"deny": '["*opus*"]'}, "deny", "no brackets, quotes or commas"),
        ("tools", {"deny": "ls\r\n'*delete*'"}, "deny", "no brackets, quotes or commas"),
        ("tools", {"deny": "rm,shell"}, "deny", "no brackets, quotes or commas"),
        ("budget", {}, "__all__", "Set at least one"),
        ("budget", {"max_usd": "$5"}, "max_usd", "no currency"),
        (
            "budget",
            {"max_usd": "5", "overrides": "- {holdr: a}"},
            "overrides",
            "At item 1, holdr: There is no",
        ),
        ("budget", {"max_usd": "5", "top_ups": "- a\n- [b"}, "top_ups", "not valid YAML"),
        ("budget", {"max_usd": "5", "alert_at": "50\nhalf"}, "alert_at", "At item 2: Use a whole number"),
        ("loop", {"agents": "a b"}, "agents", "Give agents"),
        ("loop", {"name": "loop-watch"}, "name", "already exists"),
        ("arguments", {"tools": "t"}, "schema", "This is required."),
        ("authzen", {"backend": "openai"}, "backend", "Name one of kind authzen"),
    ],
)
def test_a_mistake_shows_at_its_field(operator, acme, kind, fields, field, words):
    page = add(operator, acme, kind, **fields)
    assert words in errors(page)
    assert list(page.context["adminform"].form.errors) == [field]
    assert changes_since(acme) == []


def test_a_form_does_not_undo_a_top_up_that_was_added_meanwhile(operator, rest, acme):
    add(operator, acme, "budget", max_usd="5")
    address = url(Policy, Policy.active(acme).get(name="p").pk, "change")
    opened = Submission(operator.get(address)).data
    rest.post("policies/p/top-ups/", {"max_usd": 1, "expires_at": "2130-01-01"})
    assert "Open it again" in errors(operator.post(address, opened))
