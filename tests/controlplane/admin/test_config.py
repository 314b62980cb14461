"""Configuration, through the admin's forms."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.sessions.models import Session as BrowserSession

from tenants.keys import key_hash
from tenants.models import (
    AddressAllowance,
    Agent,
    AgentKey,
    Backend,
    Change,
    Member,
    ModelRoute,
    RestKey,
    SigningKey,
    Tenant,
    User,
)
from tests.controlplane.conftest import PROVIDER_KEY, PROVIDER_URL, Rest


def url(model, *rest):
    return "/".join(["/admin/tenants", model._meta.model_name, *map(str, rest), ""])


def backend(tenant, name="openai"):
    return Backend.active(tenant).get(name=name)


def targets(*rows, existing=0):
    data = {"targets-TOTAL_FORMS": len(rows), "targets-INITIAL_FORMS": existing}
    return data | {f"targets-{n}-{name}": value for n, row in enumerate(rows) for name, value in row.items()}


def errors(response):
    assert response.status_code == 200
    return " ".join(error for errors in response.context["errors"] for error in errors)


def changes_since(tenant):
    newer = Change.of(tenant).filter(version__gt=tenant.config_version).order_by("id")
    assert {change.actor for change in newer} <= {"operator operator@example.com"}
    return [f"{change.verb} {change.kind}" for change in newer]


FORMS = {
    Member: lambda tenant: {"email": "New@example.com", "role": "auditor"},
    Backend: lambda tenant: {"name": "local", "kind": "openai", "url": PROVIDER_URL, "api_key": "sk-new"},
    ModelRoute: lambda tenant: {"name": "smart", **targets({"backend": backend(tenant).pk})},
    Agent: lambda tenant: {"name": "helpdesk", "backends": [backend(tenant, "tools").pk]},
    AddressAllowance: lambda tenant: {"host": "LocalHost", "port": 11434},
    AgentKey: lambda tenant: {"agent": Agent.active(tenant).get().pk, "scopes": ["chat:write"]},
    RestKey: lambda tenant: {"role": "admin"},
}
KEYS = [AgentKey, RestKey]


def add(client, model, tenant):
    return client.post(url(model, "add"), {"tenant": tenant.pk, **FORMS[model](tenant)})


@pytest.mark.parametrize("model", FORMS)
def test_adding_and_removing_are_logged(operator, acme, model):
    assert operator.get(url(model, "add")).status_code == 200
    add(operator, model, acme)
    added = model.of(acme).latest("id")
    assert operator.get(url(model, added.pk, "change")).status_code == 200
    assert "Remove this" in operator.get(url(model, added.pk, "delete")).text
    assert operator.post(url(model, added.pk, "delete"), {"post": "yes"}).url == url(model)
    assert changes_since(acme) == [f"added {model.noun}", f"removed {model.noun}"]
    assert operator.get(url(model, added.pk, "change")).status_code == 302
    if hasattr(model, "retired_at"):
        assert model.of(acme).get(pk=added.pk).retired_at


@pytest.mark.parametrize("model", [model for model in FORMS if model not in KEYS])
def test_adding_what_exists_is_a_form_error(operator, acme, model):
    assert add(operator, model, acme).status_code == 302
    assert "already exists" in errors(add(operator, model, acme))
    assert len(changes_since(acme)) == 1


@pytest.mark.parametrize("model", [*FORMS, Tenant, User])
def test_an_empty_form_is_a_form_error(operator, model):
    assert "required" in errors(operator.post(url(model, "add"), targets()))


@pytest.mark.parametrize("model", [Member, RestKey])
def test_no_role_is_preselected(operator, model):
    assert re.search(r'name="role"[^>]*>\s*<option value="" selected', operator.get(url(model, "add")).text)


@pytest.mark.parametrize("model", FORMS)
def test_an_owner_is_no_operator(owner, acme, model):
    assert add(owner, model, acme).url.startswith("/admin/login/")
    assert changes_since(acme) == []


@pytest.mark.parametrize("model", KEYS)
def test_a_new_key_is_in_one_response_and_nowhere_else(operator, acme, model):
    page = add(operator, model, acme)
    (secret,) = re.findall(r"cs[ar]_[0-9a-f]{48}", page.text)
    key = model.active(acme).get()
    assert key.hash == key_hash(secret.encode())
    assert "no-store" in page["Cache-Control"]
    assert "messages" not in page.cookies
    kept = [
        operator.cookies.output(),
        [session.get_decoded() for session in BrowserSession.objects.all()],
        list(LogEntry.objects.values()),
        list(Change.of(acme).values()),
        operator.get(url(model, key.pk, "change")).text,
    ]
    assert secret not in str(kept)


def test_a_backends_key_is_kept_replaced_removed_and_never_shown(operator, acme):
    page, same = url(Backend, backend(acme).pk, "change"), {"kind": "openai", "url": PROVIDER_URL}
    assert PROVIDER_KEY not in operator.get(page).text
    operator.post(page, same)
    assert backend(acme).api_key() == PROVIDER_KEY
    assert "sk-second" not in operator.post(page, same | {"url": "nonsense", "api_key": "sk-second"}).text
    operator.post(page, same | {"api_key": "sk-second"})
    assert backend(acme).api_key() == "sk-second"
    operator.post(page, same | {"remove_api_key": "on"})
    assert not backend(acme).has_api_key
    assert changes_since(acme) == ["changed backend"] * 2


def test_an_actions_error_lands_on_its_field(operator, acme):
    moved = {"kind": "openai", "url": "https://other.example.com/v1"}
    page = operator.post(url(Backend, backend(acme).pk, "change"), moved)
    assert "Enter the key again" in page.context["adminform"].form.errors["api_key"][0]
    assert backend(acme).url == PROVIDER_URL


def test_targets_are_added_reordered_and_removed_through_the_action(operator, acme):
    route, provider = ModelRoute.active(acme).get(), backend(acme).pk
    page = url(ModelRoute, route.pk, "change")

    def stored():
        rows = route.targets.all()
        return [
            {"id": row.pk, "backend": provider, "model": row.model, "ORDER": n + 1}
            for n, row in enumerate(rows)
        ]

    operator.post(page, targets(*stored(), {"backend": provider, "model": "second"}, existing=1))
    first, second = stored()
    operator.post(page, targets(first | {"ORDER": 3}, second, existing=2))
    assert [row["model"] for row in stored()] == ["second", "gpt-4o-mini"]
    stale = operator.post(page, targets(first, second, existing=2))
    assert "saved after you opened it" in stale.text
    first, second = stored()
    none_left = targets(first | {"DELETE": "on"}, second | {"DELETE": "on"}, existing=2)
    assert "needs 1 to 16 targets" in errors(operator.post(page, none_left))
    operator.post(page, targets(first | {"DELETE": "on"}, second, existing=2))
    assert [row["model"] for row in stored()] == ["gpt-4o-mini"]
    assert changes_since(acme) == ["changed model"] * 3


@pytest.mark.parametrize("model", [ModelRoute, Agent])
def test_another_tenants_backend_is_refused(operator, acme, rival, model):
    assert "belongs to rival" in errors(
        operator.post(url(model, "add"), {"tenant": acme.pk, **FORMS[model](rival)})
    )


def test_an_agent_and_a_member_are_changed(operator, acme):
    operator.post(url(Agent, Agent.active(acme).get().pk, "change"), {"allow_unsigned": "on"})
    operator.post(url(Member, Member.of(acme).get(role="auditor").pk, "change"), {"role": "admin"})
    assert changes_since(acme) == ["changed agent", "changed member"]


def test_a_refused_removal_says_why(operator, acme):
    page = operator.post(url(Backend, backend(acme).pk, "delete"), {"post": "yes"}, follow=True)
    assert "Change that model first" in page.text
    assert not LogEntry.objects.exists()


def test_bulk_removal_spans_tenants_and_is_all_or_nothing(operator, acme, rival):
    def selected(*backends):
        return {"action": "delete_selected", "_selected_action": [each.pk for each in backends]}

    unused = backend(acme, "tools"), backend(rival, "tools")
    assert "its key is erased" in operator.post(url(Backend), selected(*unused)).text
    refused = operator.post(url(Backend), selected(*unused, backend(rival)) | {"post": "yes"}, follow=True)
    assert "Nothing was changed" in refused.text
    assert changes_since(acme) == changes_since(rival) == []
    operator.post(url(Backend), selected(*unused) | {"post": "yes"})
    assert changes_since(acme) == changes_since(rival) == ["removed backend"]


def test_a_tenant_is_created_with_its_keys_and_renamed(operator):
    operator.post(url(Tenant, "add"), {"slug": "new", "name": "New"})
    tenant = Tenant.objects.get(slug="new")
    assert SigningKey.active(tenant).count() == 2
    assert "already exists" in errors(operator.post(url(Tenant, "add"), {"slug": "new"}))
    operator.post(url(Tenant, tenant.pk, "change"), {"slug": "other", "name": "Renamed"})
    assert changes_since(tenant) == ["changed tenant"]
    assert Tenant.objects.get(slug="new").name == "Renamed"


def test_a_user_is_created_without_a_password_and_deactivated(operator):
    operator.post(url(User, "add"), {"email": "Second@example.com", "is_operator": "on"})
    user = User.objects.get(email="second@example.com", is_operator=True, is_active=True)
    assert not user.has_usable_password()
    assert "already exists" in errors(operator.post(url(User, "add"), {"email": "SECOND@example.com"}))
    operator.post(url(User, user.pk, "change"), {})
    assert not User.objects.get(pk=user.pk).is_active


def test_an_operator_cannot_lock_themselves_out(operator):
    own_page = url(User, User.objects.get(is_operator=True).pk, "change")
    assert "lock you out" in errors(operator.post(own_page, {"is_active": "on"}))


def test_a_rest_key_stops_with_the_operator_who_made_it(operator, acme):
    (secret,) = re.findall(r"csr_[0-9a-f]{48}", add(operator, RestKey, acme).text)
    assert Rest(secret, "acme").get("agents/").status_code == 200
    User.objects.filter(is_operator=True).update(is_active=False)
    assert Rest(secret, "acme").get("agents/").status_code == 401


@pytest.mark.parametrize(
    ("find", "theirs", "mine"),
    [
        (lambda tenant: Member.of(tenant).get(role="admin"), {"role": "auditor"}, {"role": "admin"}),
        (lambda tenant: Agent.active(tenant).get(), {"allow_unsigned": "on"}, {}),
        (lambda tenant: User.objects.get(email="admin@example.com"), {}, {"is_active": "on"}),
    ],
)
def test_a_form_left_open_does_not_undo_another_edit(operator, acme, find, theirs, mine):
    def seen(response):
        form = re.search(r'<form[^>]*id="\w+_form".*?</form>', response.text, re.DOTALL)[0]
        return {"seen": re.search(r'name="seen" value="(\w+)"', form)[1]}

    obj = find(acme)
    page = url(type(obj), obj.pk, "change")
    opened = seen(operator.get(page))
    assert operator.post(page, theirs | opened).status_code == 302
    refused = operator.post(page, mine | opened)
    assert "after you opened it" in errors(refused)
    assert seen(refused) == opened
    assert operator.post(page, mine | seen(operator.get(page))).status_code == 302


def test_a_price_is_shown_as_people_write_it(operator, acme):
    route = ModelRoute.active(acme)
    route.update(price_input=0, price_output="0.6")
    page = operator.get(url(ModelRoute, route.get().pk, "change")).text
    assert re.findall(r'name="price_(?:in|out)put" value="(.*?)"', page) == ["0", "0.6"]


def test_a_bulk_removal_of_nonsense_is_refused(operator):
    selected = {"action": "delete_selected", "_selected_action": "abc"}
    assert "Nothing was changed" in operator.post(url(Agent), selected, follow=True).text
