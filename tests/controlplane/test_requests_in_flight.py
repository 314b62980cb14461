"""A request that was authorised on arrival saves nothing once its actor has lost that standing."""

import pytest
from django.utils import timezone

from tenants.actions.editing import editing
from tenants.actions.keys import create_rest_key
from tenants.models import Agent, Member, RestKey, User
from tenants.roles import Actor
from tests.controlplane.conftest import Rest

ADMIN, OPERATOR = "admin@example.com", "operator@example.com"
LOSSES = {
    "demoted": lambda: Member.unscoped.filter(user__email=ADMIN).update(role="auditor"),
    "content withheld": lambda: Member.unscoped.filter(user__email=ADMIN).update(read_content=False),
    "removed": lambda: Member.unscoped.filter(user__email=ADMIN).delete(),
    "deactivated": lambda: User.objects.filter(email__in=[ADMIN, OPERATOR]).update(is_active=False),
    "revoked": lambda: RestKey.unscoped.update(retired_at=timezone.now()),
    "no operator": lambda: User.objects.update(is_operator=False),
}


@pytest.fixture
def lose_in_flight(monkeypatch):
    """The loss lands just after the next request has learnt who its actor is."""

    def arrange(loss):
        build = Actor.__init__

        def build_and_lose(actor, *args, **kwargs):
            build(actor, *args, **kwargs)
            if actor.user_id:
                LOSSES[loss]()

        monkeypatch.setattr(Actor, "__init__", build_and_lose)

    return arrange


def is_refused(response):
    return response.status_code == 403 and not Agent.unscoped.filter(name="late").exists()


@pytest.mark.parametrize("loss", ["demoted", "content withheld", "removed", "deactivated"])
def test_on_the_dashboard(signed_in, lose_in_flight, loss):
    admin = signed_in("admin")
    lose_in_flight(loss)
    assert is_refused(admin.post("/tenants/acme/agents/new/", {"name": "late"}))


@pytest.mark.parametrize("loss", ["revoked", "deactivated"])
def test_over_rest(acme, lose_in_flight, loss):
    with editing(Member.of(acme).get(user__email=ADMIN).as_actor(), acme) as edit:
        rest = Rest(create_rest_key(edit, role="admin")[1], "acme")
    lose_in_flight(loss)
    assert is_refused(rest.post("agents/", {"name": "late"}))


@pytest.mark.parametrize("loss", ["no operator", "deactivated"])
def test_in_the_admin(acme, operator, lose_in_flight, loss):
    lose_in_flight(loss)
    promotion = {"email": "late@example.com", "is_active": "on", "is_operator": "on"}
    auditor = User.objects.get(email="auditor@example.com")
    # Each refusal also rolls the loss back, since the admin's views are atomic.
    assert is_refused(operator.post("/admin/tenants/agent/add/", {"tenant": acme.pk, "name": "late"}))
    assert is_refused(operator.post("/admin/tenants/user/add/", promotion))
    assert is_refused(operator.post(f"/admin/tenants/user/{auditor.pk}/change/", promotion))
