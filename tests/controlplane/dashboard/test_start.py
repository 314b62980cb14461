import json
import shlex

import pytest

from controlplane.snippets import CLIENTS, Target
from tenants.actions.editing import editing
from tenants.actions.members import save_member
from tenants.actions.tenants import create_tenant
from tenants.models import AddressAllowance, Backend, ModelRoute
from tenants.roles import COMMAND_LINE
from tests.controlplane.dashboard.reading import words
from tests.support.provider import Provider

START = "/tenants/fresh/start/"


@pytest.fixture
def fresh(acme):
    tenant = create_tenant(COMMAND_LINE, slug="fresh")
    with editing(COMMAND_LINE, tenant) as edit:
        save_member(edit, email="owner@example.com", role="owner")
    return tenant


def test_only_an_operator_can_add_a_provider_at_a_private_address(fresh, owner, operator):
    with Provider(models=["nomic-embed", "llama"]) as server:
        form = {"provider": "ollama", "url": server.url, "api_key": "sk-typed-secret"}
        refused = owner.post(START, form)
        assert refused.status_code == 400
        assert "nothing was saved" in refused.text
        assert "sk-typed-secret" not in refused.text
        assert not Backend.of(fresh).exists()

        assert operator.post(START, form).status_code == 302
        assert "already exists" in operator.post(START, form).text
    assert [str(allowance) for allowance in AddressAllowance.of(fresh)] == [f"127.0.0.1:{server.port}"]
    assert {route.name: route.price_input for route in ModelRoute.of(fresh)} == {"llama": 0, "*": 0}


def test_a_listed_model_that_echoes_the_key_is_not_saved(fresh, operator):
    with Provider(models=["for-sk-typed-secret", "llama"]) as server:
        operator.post(START, {"provider": "ollama", "url": server.url, "api_key": "sk-typed-secret"})
    assert {route.name for route in ModelRoute.of(fresh)} == {"llama", "*"}


def test_a_listed_model_whose_name_cannot_be_saved_is_passed_over(fresh, operator):
    with Provider(models=["not a valid name", "llama"]) as server:
        operator.post(START, {"provider": "ollama", "url": server.url})
    assert {route.name for route in ModelRoute.of(fresh)} == {"llama", "*"}


def test_a_new_agents_key_is_shown_once_and_the_snippets_have_the_public_address(fresh, owner, settings):
    settings.COUNTERSIGN_PUBLIC_URL = "https://gw.example.com"
    assert "export COUNTERSIGN_KEY=cs" in words(owner.post(START, {"name": "helper"}))
    again = owner.post(START, {"name": "helper"}).text
    assert "already exists" in again
    assert "export COUNTERSIGN_KEY" not in again
    assert "curl https://gw.example.com/t/fresh/v1/chat/completions" in words(owner.get(START))


def test_a_models_name_cannot_break_out_of_a_snippet():
    target = Target("https://gw.example.com/t/acme", "'\"$(id)\\")
    assert json.loads(shlex.split(CLIENTS["curl"].write(target))[-1])["model"] == target.model
    for client in ("python", "langgraph"):
        compile(CLIENTS[client].write(target), client, "exec")
