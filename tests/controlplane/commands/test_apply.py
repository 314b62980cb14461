from ipaddress import ip_network

import pytest

from tenants.actions.editing import editing
from tenants.actions.tenants import allow_address
from tenants.models import Tenant
from tenants.roles import COMMAND_LINE
from tests.tenants.config_file.support import PROVIDER_KEY, SAMPLE


@pytest.fixture
def apply(run, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", PROVIDER_KEY)
    return lambda text, *options: run("apply", "-", *options, stdin=text)


def test_the_difference_shows_each_change_and_no_secret(apply, monkeypatch):
    assert PROVIDER_KEY not in str(apply(SAMPLE))
    monkeypatch.setenv("PROVIDER_KEY", "sk-replacement")
    result = apply(SAMPLE.replace("0.60", "0.8").replace("support-bot", "triage"), "--prune")
    assert result.out.splitlines() == [
        "- agent support-bot",
        "~ backend openai",
        "    key: replaced (not shown)",
        "~ model fast",
        "    price: {input: 0.15, cached_input: 0.075, output: 0.6} -> "
        "{input: 0.15, cached_input: 0.075, output: 0.8}",
        "+ agent triage",
        "    backends: [github]",
        "1 added, 2 changed, 1 removed. Tenant acme is at version 3.",
    ]


def test_a_dry_run_says_that_it_saved_nothing(apply):
    result = apply(SAMPLE, "--dry-run")
    assert result.out.startswith("+ tenant acme\n")
    assert "nothing was saved" in result.out
    assert not Tenant.objects.exists()


def test_notes_go_to_stderr(apply, monkeypatch):
    apply(SAMPLE + "  - name: old-bot\n")
    monkeypatch.delenv("PROVIDER_KEY")
    result = apply(SAMPLE)
    assert result.out == "No changes. Tenant acme is at version 2.\n"
    assert (
        "<stdin>:6:18: backends[0].api_key_env: PROVIDER_KEY is not set, so the stored key is kept"
        in result.err
    )
    assert "serves no calls" not in result.err
    assert "agent old-bot. --prune removes" in result.err


@pytest.mark.parametrize(
    ("host", "networks", "warned"),
    [
        ("127.0.0.1:9", [], True),
        ("localhost:9", [], True),
        ("[::1]:9", [], True),
        ("10.1.2.3", ["127.0.0.0/8"], True),
        ("10.1.2.3", ["10.0.0.0/8"], False),
        ("localhost:9", ["127.0.0.0/8"], False),
        ("llm.example.com", [], False),
    ],
)
def test_a_private_address_that_nothing_covers_is_warned_of(apply, settings, host, networks, warned):
    settings.COUNTERSIGN_PRIVATE_NETWORKS = [ip_network(network) for network in networks]
    result = apply(SAMPLE.replace("llm.example.com", host))
    assert (result.error, "COUNTERSIGN_PRIVATE_NETWORKS" in result.err) == ("", warned)


@pytest.mark.parametrize(("port", "warned"), [(9, False), (10, True)])
def test_an_allowance_covers_only_its_own_port(apply, port, warned):
    apply(SAMPLE)
    with editing(COMMAND_LINE, Tenant.objects.get()) as edit:
        allow_address(edit, host="127.0.0.1", port=9)
    result = apply(SAMPLE.replace("llm.example.com", f"127.0.0.1:{port}"))
    assert (result.error, "COUNTERSIGN_PRIVATE_NETWORKS" in result.err) == ("", warned)


def test_a_missing_file_or_tenant_is_named(apply, run, tmp_path):
    apply(SAMPLE)
    assert "none.yaml: No such file" in run("apply", str(tmp_path / "none.yaml")).error
    assert run("export", "--tenant", "acne").error == 'There is no tenant "acne". Did you mean "acme"?'


def test_as_a_real_process(install):
    file = install.folder / "acme.yaml"
    file.write_text(SAMPLE.replace("PROVIDER_KEY", "UNSET_KEY"))
    refused = install.run("apply", file.name, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    mistake, verdict = refused.stderr.splitlines()
    assert mistake.startswith("acme.yaml:6:18: backends[0].api_key_env: UNSET_KEY is not set")
    assert verdict == "error: Found 1 mistake. Nothing was changed."

    file.write_text(SAMPLE)
    install.run("apply", file)
    file.write_text(install.run("export", "--tenant", "acme").stdout)
    assert install.run("apply", file, "--prune").stdout.startswith("No changes.")


def test_help_shows_only_the_commands_own_options(install):
    shown = install.run("apply", "--help").stdout
    options = {word.strip("[],") for word in shown.split() if "--" in word}
    assert options == {"--help", "--dry-run", "--prune", "--server", "--rest-key-file"}
