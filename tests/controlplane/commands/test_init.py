import re

import pytest

from controlplane.accounts.links import find_link
from controlplane.setup.presets import PRESETS
from gateway.llm.pricing import rates_for
from tenants.keys import key_hash
from tenants.models import AddressAllowance, Change, Member, Tenant, User
from tenants.snapshot import load_snapshot
from tenants.validators import validate_backend_url


@pytest.fixture
def init(run, model_server):
    def init(provider, *options):
        return run(
            "init",
            "--provider",
            provider,
            "--url",
            model_server.url,
            "--email",
            "owner@example.com",
            *options,
        )

    return init


def snapshot():
    return load_snapshot(Tenant.objects.get())


def test_a_hosted_preset_routes_every_model_and_makes_no_call(init, model_server, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "gsk_secret")
    result = init("groq")
    route = snapshot().route_for("any-model")
    [target] = route.targets
    assert (target.backend.api_key, target.model, route.price) == ("gsk_secret", "", None)
    assert model_server.requests == []
    assert "gsk_secret" not in str(result)


def test_the_printed_key_and_link_work(init):
    out = init("ollama", "--tenant", "acme", "--agent", "helper").out
    key = re.search(r"Agent key: +(\S+)", out)[1]
    assert snapshot().principals[key_hash(key.encode())].agent == "helper"
    assert find_link(re.search(r"token=(\w+)", out)[1]).user == Member.unscoped.get(role="owner").user
    assert "http://127.0.0.1:8484/t/acme/v1" in out
    assert out.endswith("countersign serve\n")


def test_a_local_preset_prices_present_and_later_models_at_zero(init, model_server):
    model_server.listing["data"].append({"id": "not a valid name"})
    result = init("ollama")
    assert set(snapshot().routes) == {"nomic-embed-text", "llama3.2:latest"}
    for model in ("llama3.2:latest", "pulled-later"):
        assert snapshot().route_for(model).price == {"input": 0, "output": 0}
    assert list(AddressAllowance.unscoped.values_list("host", "port")) == [model_server.server_address]
    assert 'model="llama3.2:latest"' in result.out
    assert "Left out 1" in result.err


def test_a_listed_model_that_echoes_the_key_is_neither_saved_nor_printed(init, model_server, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-local-secret")
    model_server.listing["data"].insert(0, {"id": "for-sk-local-secret"})
    assert "sk-local-secret" not in str(init("ollama", "--api-key-env", "THE_KEY"))
    assert set(snapshot().routes) == {"nomic-embed-text", "llama3.2:latest"}


def test_a_local_server_with_no_model_yet_is_set_up_all_the_same(init, model_server):
    model_server.listing = {"object": "list", "data": None}
    assert "no chat model yet" in init("ollama").err
    assert snapshot().route_for("pulled-later")


@pytest.mark.parametrize(("provider", "path"), [("lmstudio", "/v1"), ("azure", "/openai/v1"), ("custom", "")])
def test_a_bare_address_gets_the_providers_path(init, model_server, monkeypatch, provider, path):
    monkeypatch.setenv("THE_KEY", "secret")
    origin = model_server.url.removesuffix("/v1")
    init(provider, "--url", f"{origin}/", "--api-key-env", "THE_KEY", "--model", "m")
    backend = snapshot().backends[provider]
    assert (backend.url, backend.api_key, backend.address_allowed) == (origin + path, "secret", True)


def test_a_server_that_is_down_changes_nothing(init, closed_port):
    error = init("ollama", "--url", f"http://127.0.0.1:{closed_port}").error
    assert "the connection was refused. Start it with `ollama serve`" in error
    assert not Tenant.objects.exists()
    assert not User.objects.exists()


@pytest.mark.parametrize(
    ("status", "listing", "advice"),
    [(401, {}, "wants a key"), (404, {}, "ends in /v1"), (200, "<html>", "no list of models")],
)
def test_a_server_that_lists_nothing_changes_nothing(init, model_server, status, listing, advice):
    model_server.status, model_server.listing = status, listing
    assert advice in init("vllm").error
    assert not Tenant.objects.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Pass --provider"),
        ("--provider olama --url URL", 'Did you mean "ollama"?'),
        ("--provider anthropic --url URL", "does not speak"),
        ("--provider ollama --url URL", "Pass --email"),
        ("--provider ollama --url URL --email nobody", "--email: Enter a valid email"),
        ("--provider ollama --url URL --tenant Acme", "--tenant: Use lower-case"),
        ("--provider ollama --url URL --agent a/b", "--agent: Use letters"),
        ("--provider ollama --url URL?key=hunter2", "--url: Leave out"),
        ("--provider openai --url URL", "OPENAI_API_KEY, or name another variable with --api-key-env"),
        ("--provider openai --url URL --api-key sk-hunter2", "never the key itself"),
        ("--provider azure", "Pass --url"),
        ("--provider custom --url URL", "Pass --model"),
    ],
)
def test_a_missing_or_wrong_answer_names_its_flag(run, model_server, options, message):
    result = run("init", *options.replace("URL", model_server.url).split())
    assert message in result.error
    assert result.status == 2
    assert "hunter2" not in str(result)
    assert not Tenant.objects.exists()


def test_a_second_run_changes_nothing_and_says_what_to_do(init):
    init("ollama")
    changes = Change.unscoped.count()
    again = init("ollama")
    assert "set up already" in again.error
    assert "countersign key create --tenant main" in again.error
    assert (again.out, Change.unscoped.count()) == ("", changes)


def test_only_the_first_owner_becomes_an_operator(init):
    init("ollama")
    init("ollama", "--tenant", "second", "--email", "second@example.com")
    assert dict(User.objects.values_list("email", "is_operator")) == {
        "owner@example.com": True,
        "second@example.com": False,
    }


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if preset.sample_model])
def test_the_catalogue_prices_each_hosted_preset_as_its_own_provider(name):
    preset = PRESETS[name]
    validate_backend_url(preset.url)
    source = rates_for(None, preset.url, preset.sample_model).source
    assert source.replace("-", "").startswith(f"catalogue: {name}/")
