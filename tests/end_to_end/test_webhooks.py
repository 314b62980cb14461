import pytest

from tests.end_to_end.conftest import installed
from tests.support.approvals import APPROVER, REFUND
from tests.support.processes import eventually
from tests.support.tenants import Operator, Tenant
from tests.support.webhooks import Receiver

SECRET = "whsec_" + "QUJD" * 8
POLICY = {"name": "ask", "kind": "approval", "tools": ["*"], "approvers": [APPROVER], "wait_seconds": 0}


def check_delivery(new_tenant, shop):
    shop.add("refund")
    with Receiver() as dead, Receiver() as receiver:
        stuck = new_tenant()
        # One after another, or even two at a time, these would take longer than the test waits.
        for number in range(8):
            stuck.add("webhooks", name=f"dead-{number}", url=f"{dead.origin}/hang")
            stuck.rest.post(f"webhooks/dead-{number}/test/")
        tenant = new_tenant(
            {"shop": shop},
            policies=[POLICY],
            webhooks=[{"name": "ops", "url_env": "URL", "secret_env": "SECRET"}],
            variables={"URL": receiver.url, "SECRET": SECRET},
        )
        tenant.client("shop").call("refund", REFUND)
        eventually(lambda: len(receiver.received) >= 2 and len(dead.received) == 8)
        eventually(lambda: len(tenant.rest.get("webhook-deliveries/?state=delivered").json()["results"]) == 2)
    asked, refused = (each.verified(SECRET)["data"] for each in receiver.received)
    assert asked["id"] == tenant.rest.get("approvals/").json()["results"][0]["id"]
    assert [(each["name"], each["code"]) for each in refused["groups"]] == [
        ("shop__refund", "approval_pending")
    ]


def test_a_parked_call_is_announced_while_other_endpoints_hang(new_tenant, scripted):
    check_delivery(new_tenant, scripted("modern"))


@pytest.mark.slow
def test_so_it_is_by_a_celery_worker_of_one_process(request, tmp_path, provider, scripted):
    with installed(request, tmp_path, provider, "production") as install:
        operator, servers = Operator(install), [install.serve()]
        check_delivery(
            lambda *given, **config: Tenant(operator, servers, *given, **config), scripted("modern")
        )
