"""The snippets that need only Python or curl, run as pasted. test_clients.py runs the others."""

import subprocess
import sys

import pytest

from controlplane.snippets import CLIENTS, FIRST_SESSION, KEY_VARIABLE, Target
from tests.support.server import standard_config


@pytest.mark.parametrize(
    ("client", "interpreter", "printed"),
    [
        ("python", sys.executable, "Hello there."),
        ("curl", "sh", "Hello there."),
        ("langgraph", sys.executable, "Hello there."),
        ("mcp", sys.executable, "shop__echo"),
    ],
)
def test_a_snippet_runs_and_names_its_session(new_tenant, provider, scripted, client, interpreter, printed):
    config = standard_config(provider.url)
    tenant = new_tenant([*config["backends"], scripted("modern").config("shop")], models=config["models"])
    done = subprocess.run(
        [interpreter, "-c", CLIENTS[client].write(Target(tenant.url, "m"))],
        env={"PATH": tenant.operator.install.environment["PATH"], KEY_VARIABLE: tenant.key()},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert printed in done.stdout, done.stderr
    assert [session["name"] for session in tenant.rest.get("sessions/").json()["results"]] == [FIRST_SESSION]
