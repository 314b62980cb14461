"""The protocol's own conformance suite, through /mcp/{backend}, in front of the fixture server."""

import json
import re
import subprocess
from dataclasses import dataclass

import pytest

from tests.end_to_end.mcp.conformance.relay import Relay
from tests.support.mcp_client import ERAS, text_of
from tests.support.mcp_fixture_tools import FAILS_ON_PURPOSE

pytestmark = pytest.mark.conformance

SCENARIOS = 32
FOREIGN_HOST = "evil.example.com"


@dataclass
class Outcome:
    failures: list
    warnings: set
    errors: list
    # By id, the result of each tools/call.
    results: dict


def errors_in(exchanges):
    """Each error reply, but for the two that a scenario asks for."""
    for exchange in exchanges:
        about = f"{exchange.verb} {exchange.request.get('method', '')}"
        if exchange.host == FOREIGN_HOST:
            # A 401 or 404 would pass the scenario for the wrong reason.
            if exchange.status not in (400, 403, 421):
                yield f"{about} for a foreign host: HTTP {exchange.status}"
            continue
        if exchange.status >= 300:
            yield f"{about}: HTTP {exchange.status} {exchange.body[:300]}"
        for message in exchange.messages:
            result = message.get("result", {})
            if "error" in message or (result.get("isError") and text_of(result) != FAILS_ON_PURPOSE):
                yield f"{about}: {message}"


def results_in(exchanges):
    """A result may come on a later stream than its call's."""
    calls = {each.request["id"] for each in exchanges if each.request.get("method") == "tools/call"}
    replies = [message for each in exchanges for message in each.messages if "result" in message]
    return {reply["id"]: reply["result"]["content"] for reply in replies if reply["id"] in calls}


@pytest.fixture(scope="module")
def run_suite(program, tmp_path_factory):
    def conformance(*arguments):
        home = tmp_path_factory.mktemp("conformance")
        options = {"cwd": home, "env": {"HOME": str(home)}, "capture_output": True, "text": True}
        return home, subprocess.run([*program("conformance"), *arguments], timeout=180, **options)

    def run_scenario(relay, name):
        exchanges = relay.exchanges = []
        home, done = conformance("server", "--url", relay.url, "--scenario", name, "--output-dir", ".")
        checks = [check for file in home.glob("*/checks.json") for check in json.loads(file.read_text())]
        assert checks, done.stdout + done.stderr
        return Outcome(
            [check.get("errorMessage", check["id"]) for check in checks if check["status"] == "FAILURE"],
            {check["id"] for check in checks if check["status"] == "WARNING"},
            list(errors_in(exchanges)),
            results_in(exchanges),
        )

    def run(url, key=None, only=()):
        names = only or re.findall(r"^ +- (\S+)", conformance("list", "--server")[1].stdout, re.MULTILINE)
        with Relay(url, key) as relay:
            return {name: run_scenario(relay, name) for name in names}

    return run


@pytest.fixture(scope="module")
def direct(run_suite, fixture_server):
    return run_suite(fixture_server("legacy").url)


def faults(outcomes, direct):
    """By scenario, why it does not count as a pass."""
    found = {}
    for name, outcome in outcomes.items():
        reasons = [*outcome.failures, *outcome.errors, *(outcome.warnings - direct[name].warnings)]
        if outcome.results != direct[name].results:
            reasons.append(f"the results are {outcome.results}, and directly {direct[name].results}")
        if reasons:
            found[name] = reasons
    return found


def test_the_fixture_passes_every_scenario_by_itself(direct):
    assert faults(direct, direct) == {}
    assert len(direct) == SCENARIOS


def test_a_pass_that_rests_on_a_denial_does_not_count(run_suite, direct, new_tenant, fixture_server):
    """The suite takes any text for this tool's result."""
    name, policy = "tools-call-simple-text", {"name": "none", "kind": "tools", "deny": ["*"]}
    tenant = new_tenant({"fixture": fixture_server("legacy")}, policies=[policy])
    outcomes = run_suite(*tenant.mcp_urls("fixture"), tenant.key(), only=[name])
    assert outcomes[name].failures == []
    assert "policy_denied" in faults(outcomes, direct)[name][0]


@pytest.mark.parametrize("backend_era", ERAS)
def test_every_scenario_passes_through_the_gateway(
    run_suite, direct, new_tenant, fixture_server, backend_era
):
    tenant = new_tenant({"fixture": fixture_server(backend_era)})
    outcomes = run_suite(*tenant.mcp_urls("fixture"), tenant.key())
    found = faults(outcomes, direct)
    print(f"{len(outcomes) - len(found)} of {len(outcomes)} scenarios pass before a {backend_era} backend.")
    assert not found, json.dumps(found, indent=2)
    assert len(outcomes) == SCENARIOS
