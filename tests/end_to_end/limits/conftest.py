import httpx
import pytest

from tests.support.server import standard_config

TENANT = "limits"


class Admin:
    """A tenant's admin, over REST."""

    def __init__(self, server, key):
        self.server = server
        self.http = httpx.Client(
            base_url=f"{server.origin}/api/v1/tenants/{TENANT}/",
            headers={"Authorization": f"Bearer {key}"},
            trust_env=False,
        )

    def add(self, resource, **fields):
        reply = self.http.post(f"{resource}/", json=fields)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def budget(self, name="cap", **fields):
        self.add("policies", name=name, kind="budget", **fields)

    def rate(self, name="pace", **fields):
        self.add("policies", name=name, kind="rate", **fields)

    def change(self, name, **fields):
        self.http.patch(f"policies/{name}/", json=fields).raise_for_status()

    def agent(self, name="bot", **fields):
        return self.server.agent(self.add("agent-keys", agent=name, **fields)["key"], TENANT)


@pytest.fixture(scope="session")
def _admin(install, server, _provider):
    config = standard_config(_provider.url, TENANT)
    (model,) = config["models"]
    config["backends"].append({"name": "down", "kind": "openai", "url": "http://127.0.0.1:1/v1"})
    config["models"] += [
        {"name": "unpriced", "targets": [{"backend": "provider"}]},
        model | {"name": "free", "price": {"input": 0, "output": 0}},
        model | {"name": "unreachable", "targets": [{"backend": "down"}]},
        model
        | {"name": "twice", "targets": [{"backend": "provider"}, {"backend": "provider", "model": "m2"}]},
    ]
    config["agents"] += [{"name": "red-1", "team": "red"}, {"name": "red-2", "team": "red"}]
    install.apply(config)
    return Admin(server, install.run("key", "create", "--tenant", TENANT, "--role", "admin").stdout.strip())


@pytest.fixture
def admin(_admin, provider):
    """The tenant starts each test with no policies."""
    for policy in _admin.http.get("policies/").json()["results"]:
        _admin.http.delete(f"policies/{policy['name']}/").raise_for_status()
    return _admin


@pytest.fixture
def agent(admin):
    return admin.agent()


def balance(agent, session=None, meter=None):
    headers = {"X-Countersign-Session": session} if session else {}
    listed = agent.http.get("/v1/budgets", headers=headers).raise_for_status().json()["data"]
    (found,) = [each for each in listed if meter in (None, each["meter"])]
    return found
