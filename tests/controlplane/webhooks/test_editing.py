import json
import re

from controlplane.config_files.local import export_file
from tenants.actions import webhooks as actions
from tenants.config_file.applying import apply_config
from tenants.config_file.difference import describe_change
from tenants.config_file.exporting import export_config
from tenants.models import Change, Member
from tenants.roles import COMMAND_LINE
from tenants.webhooks import Topic, Webhook
from tests.controlplane.dashboard.reading import words
from tests.tenants.config_file.support import apply, mistakes_in, read, summary

PAGES = "/tenants/acme/webhooks/"
URL = "https://hooks.example.com/services/T0KEN"
SECRET = "whsec_" + "QUJD" * 8
FILE = """\
tenant: acme
webhooks:
  - {name: ops, url_env: OPS_URL, secret_env: OPS_SECRET, events: [calls.refused], enabled: false}
"""


def seen(page):
    return re.search('name="seen" value="(.*?)"', page.text)[1]


def secret_in(page):
    return re.search("whsec_[^<]+", page.text)[0]


def test_an_admin_adds_tests_and_rotates_a_webhook_and_nothing_shows_its_url(
    acme, owner, rest, receiver, worker
):
    form = {"name": "new", "url": receiver.url, "format": "json", "events": Topic.values, "enabled": "on"}
    secret = secret_in(owner.post(f"{PAGES}new/", form))
    editor = owner.get(f"{PAGES}edit/new/")
    changed = form | {"url": "", "events": ["calls.refused"], "seen": seen(editor)}
    assert owner.post(f"{PAGES}edit/new/", changed).status_code == 302
    delivery = owner.post(f"{PAGES}test/new/").url
    worker.run()
    assert receiver.received[0].verified(secret)["type"] == "webhook.test"
    assert "It answered 200." in words(owner.get(delivery))
    assert "Pending" in words(owner.post(f"{delivery}resend/", follow=True))

    rotation = {"overlap_hours": 24, "seen": seen(owner.get(f"{PAGES}rotate/new/"))}
    rotated = secret_in(owner.post(f"{PAGES}rotate/new/", rotation))
    assert owner.post(f"{PAGES}rotate/new/", rotation).status_code == 400
    assert Webhook.unscoped.get().secrets_at(worker.now()) == [rotated, secret]

    pages = [PAGES, f"{PAGES}edit/new/", f"{PAGES}deliveries/?webhook=new&state=pending", delivery]
    shown = [words(owner.get(page)) + owner.get(page).text for page in pages]
    shown += [
        rest.get(path).text for path in ("webhooks/", "webhooks/new/", "webhook-deliveries/", "changes/")
    ]
    assert not re.search("T0KEN|whsec_", "".join(shown) + export_config(acme))
    assert [each.secret_changed for each in Change.of(acme).filter(kind="webhook").order_by("id")] == [
        True,
        False,
        True,
    ]


def test_rest_refuses_bad_webhooks_by_field_and_quotes_no_url(rest, monkeypatch):
    for field, value in [
        ("url", "http://hooks.example.com/T0KEN"),
        ("url", "https://me:T0KEN@example.com/"),
        ("url", "https://example.com:T0KEN/"),
        ("url", "ftp://example.com/T0KEN"),
        ("name", "two words"),
        ("format", "teams"),
        ("secret", SECRET),
        ("events", []),
    ]:
        answer = rest.post("webhooks/", {"name": "ops", "url": URL, field: value})
        assert (answer.status_code, list(answer.json()["error"]["fields"])) == (400, [field])
        assert "T0KEN" not in answer.text
    assert rest.post("webhooks/", {"name": "ops"}).status_code == 400
    bare = rest.post("webhooks/", {"name": "bare", "url": "https://t0ken.hooks.example.com/"}).json()
    assert bare["host"] == "….hooks.example.com"
    monkeypatch.setattr(actions, "MAX_WEBHOOKS", 1)
    assert "at most 1" in rest.post("webhooks/", {"name": "ops", "url": URL}).text


def test_a_file_takes_url_and_secret_from_variables_and_prunes_only_if_it_lists_webhooks(acme):
    added = apply(FILE, {"OPS_URL": URL, "OPS_SECRET": SECRET})
    assert not re.search("T0KEN|whsec_", json.dumps(list(describe_change(added.changes[0]))))
    webhook = Webhook.unscoped.get()
    assert (webhook.url(), webhook.secret(), webhook.enabled) == (URL, SECRET, False)
    assert "url_env: OPS_URL" in export_config(acme)
    assert summary(apply(export_config(acme), {}, prune=True)) == []
    assert summary(apply(FILE, {"OPS_URL": URL + "2"})) == ["changed webhook ops"]
    assert "OPS_URL" in export_file(COMMAND_LINE, acme).file
    admin = Member.of(acme).get(role="admin").as_actor()
    apply_config(admin, read(FILE.replace("OPS_URL", "THEIRS")), {})
    assert "THEIRS" in export_file(admin, acme).file
    assert "THEIRS" not in export_file(COMMAND_LINE, acme).file

    for entry, variables, expected in [
        (f"url: '{URL}'", {}, "Keep the URL out of this file"),
        (f"url_env: '{URL}'", {}, "Give the name of an environment variable"),
        (f"url_env: U, secret_env: {SECRET}", {"U": URL}, "No variable of this name is set"),
        ("url_env: U", {}, "U is not set"),
        ("format: slack", {}, 'Add "url_env"'),
        ("url_env: U", {"U": "T0KEN"}, "url_env: In this variable: Use a full"),
        ("url_env: U, secret_env: S", {"U": URL, "S": "T0KEN"}, "secret_env: In this variable: A secret is"),
        ("url_env: U, events: [calls.refuse]", {"U": URL}, 'Did you mean "calls.refused"?'),
    ]:
        (mistake,) = mistakes_in(f"tenant: acme\nwebhooks: [{{name: other, {entry}}}]", variables)
        assert expected in mistake
        assert not re.search("T0KEN|QUJD", mistake)

    assert "webhook ops" in apply("tenant: acme\nwebhooks: []").unlisted
    assert "removed webhook ops" not in summary(apply("tenant: acme", prune=True))
    assert summary(apply("tenant: acme\nwebhooks: []", prune=True)) == ["removed webhook ops"]
