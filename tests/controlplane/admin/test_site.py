"""Who gets into the admin, and what cannot be changed there."""

import pytest

from controlplane.admin.base import BaseAdmin
from controlplane.admin.site import site
from gateway.models import Receipt, Session
from tenants.models import Change, SigningKey, Tenant, User
from tests.controlplane.conftest import PROVIDER_KEY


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


def test_every_list_and_object_shows_and_holds_no_secret(operator, closed, rest):
    secrets = [PROVIDER_KEY, rest.key, "md5$", "sealed", "Secret:", "Head mac"]
    for model in site._registry:
        urls = [list_url(model), f"{list_url(model)}?q=a"]
        urls += [f"{list_url(model)}{row.pk}/change/" for row in model._default_manager.all()[:1]]
        for url in urls:
            page = operator.get(url)
            assert page.status_code == 200, url
            assert not [secret for secret in secrets if secret in page.text]
        assert operator.get(f"{list_url(model)}nonsense/change/").status_code == 302


@pytest.mark.parametrize("model", [Session, Receipt, Change, SigningKey])
def test_evidence_is_read_only(operator, closed, model):
    rows = model.unscoped.count()
    pk = model.unscoped.first().pk
    for path in ("add/", f"{pk}/change/", f"{pk}/delete/"):
        assert operator.post(list_url(model) + path, {"post": "yes"}).status_code == 403
    operator.post(list_url(model), {"action": "delete_selected", "_selected_action": pk, "post": "yes"})
    assert model.unscoped.count() == rows


@pytest.mark.parametrize("model", [Tenant, User])
def test_tenants_and_users_are_never_deleted(operator, model):
    assert (
        operator.post(f"{list_url(model)}{model.objects.first().pk}/delete/", {"post": "yes"}).status_code
        == 403
    )


def test_a_session_links_to_its_timeline(operator, closed):
    page = operator.get(f"{list_url(Session)}{closed.id}/change/")
    assert f"/tenants/acme/sessions/{closed.id}/" in page.text
