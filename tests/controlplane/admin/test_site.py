"""Who gets into the admin, and what cannot be changed there."""

import re

import pytest
from django.contrib.admin.options import ActionLocation

from controlplane.admin.base import BaseAdmin
from controlplane.admin.site import site
from controlplane.admin.tables import TableAdmin
from gateway.models import Receipt, Session
from tenants.models import Change, SigningKey, Tenant, User


def list_url(model):
    return f"/admin/{model._meta.app_label}/{model._meta.model_name}/"


def test_the_site_is_sound_and_nothing_on_it_writes_directly():
    assert site.check(None) == []
    assert all(isinstance(each, BaseAdmin) for each in site._registry.values())


def test_the_admin_has_no_sign_in_of_its_own(client, db):
    User.objects.create_user("operator@example.com", "correct horse battery", is_operator=True)
    credentials = {"username": "operator@example.com", "password": "correct horse battery"}
    assert client.post("/admin/login/", credentials).url.startswith("/accounts/login/")
    assert client.get("/admin/", follow=True).redirect_chain[-1][0] == "/accounts/login/?next=%2Fadmin%2F"


def test_a_member_is_refused_and_an_operator_gets_in(owner, operator):
    assert owner.get("/admin/", follow=True).status_code == 403
    assert operator.get("/admin/login/", follow=True).status_code == 200
    assert operator.get("/admin/password_change/").url == "/accounts/password/change/"


@pytest.mark.parametrize("model", [Session, Receipt, Change, SigningKey])
def test_evidence_is_read_only(operator, closed, model):
    rows = model.unscoped.count()
    pk = model.unscoped.first().pk
    for path in ("add/", f"{pk}/change/", f"{pk}/delete/"):
        assert operator.post(list_url(model) + path, {"post": "yes"}).status_code == 403
    operator.post(list_url(model), {"action": "delete_selected", "_selected_action": pk, "post": "yes"})
    assert model.unscoped.count() == rows


def test_actions_run_only_from_a_list(operator, acme):
    """Only there are they atomic, with their refusals reported."""
    page = operator.get(f"{list_url(Tenant)}{acme.pk}/change/")
    for each in site._registry.values():
        assert each.get_actions(page.wsgi_request, ActionLocation.CHANGE_FORM) == {}, each
    for action in ("delete_selected", "suspend_selected"):
        form = {"CHANGE_FORM-action": action, "action": action, "_selected_action": acme.pk, "post": "yes"}
        operator.post(f"{list_url(Tenant)}{acme.pk}/change/", form | {"name": acme.name})
    assert Tenant.objects.get().config_version == acme.config_version


def test_users_are_never_deleted(operator):
    url = f"{list_url(User)}{User.objects.first().pk}/delete/"
    assert operator.post(url, {"post": "yes"}).status_code == 403


def test_a_session_links_to_its_timeline(operator, closed):
    page = operator.get(f"{list_url(Session)}{closed.id}/change/")
    assert f"/tenants/acme/sessions/{closed.id}/" in page.text


def test_lists_filter_only_by_what_they_offer(operator, acme):
    assert operator.get(f"{list_url(User)}?password__startswith=md5").status_code == 400
    assert operator.get(f"{list_url(Session)}?secret__gt=a").status_code == 400
    assert operator.get(f"{list_url(User)}?is_active__exact=1").status_code == 200
    assert operator.get(f"{list_url(Session)}?tenant__id__exact={acme.pk}").status_code == 200


@pytest.mark.parametrize(("page", "status"), [("1", 200), ("x", 404), ("99", 404)])
def test_search_has_only_the_pages_that_its_results_fill(operator, page, status):
    assert operator.get(f"/admin/search/?s=agent&extended=1&page={page}").status_code == status


def test_what_tenants_and_agents_write_stays_text(operator, rest, recorder):
    text = "<i>mark'ed\"</i>"
    assert rest.post("models/", {"name": text, "targets": [{"backend": "openai", "model": text}]}).json()[
        "name"
    ]
    rest.post("agent-keys/", {"agent": "bot", "subject": text})
    rest.post("backends/", {"name": "odd", "kind": "openai", "url": f"https://example.com/{text}"})
    recorder.close(recorder.call(text.replace("/", "")))
    urls = ["/admin/", "/admin/search/?s=mark&extended=1"]
    for model in site._registry:
        if isinstance(site._registry[model], TableAdmin):
            continue
        urls.append(list_url(model))
        for row in model._default_manager.order_by("-pk")[:4]:
            urls += [f"{list_url(model)}{row.pk}/{view}/" for view in ("change", "delete")]
    pages = {url: operator.get(url).text for url in urls}
    assert "&lt;i&gt;mark" in pages[list_url(Session)]
    for url, page in pages.items():
        assert "<i>mark" not in page, url
        # The theme evaluates these attributes, where escaping is no defence.
        assert not re.search(r'\s(x-|@|:)[\w:.-]+="[^"]*mark&', page), url
