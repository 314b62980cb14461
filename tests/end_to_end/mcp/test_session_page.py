import httpx

from tests.controlplane.dashboard.reading import words
from tests.support.approvals import sign_in
from tests.support.mcp_scripted import Failure, says


def refuse(call):
    raise Failure(-32000, "Out of stock.")


def test_the_page_tells_what_became_of_each_call(new_tenant, scripted):
    shop = scripted("modern")
    shop.capabilities["prompts"] = {}
    shop.handlers["prompts/list"] = lambda call: {"prompts": [{"name": "greet"}]}
    shop.handlers["prompts/get"] = lambda call: {"messages": [], "description": "A private greeting"}
    shop.add("sulk", lambda call: says("A private sulk") | {"isError": True})
    shop.add("refuse", refuse)
    shop.add("vanish", lambda call: call.drop() or says(""))
    shop.add("delete")
    tenant = new_tenant({"shop": shop}, policies=[{"name": "keep", "kind": "tools", "deny": ["*delete"]}])
    client = tenant.client("shop")
    for _ in range(2):
        client.call("echo", {"text": "<i>private</i>"}, request_id="same")
    for tool in ("sulk", "refuse", "delete", "vanish"):
        client.try_call(tool)
    client.request("prompts/get", {"name": "greet"})
    session = tenant.agent().evidence(client.session).receipt.session

    def read_as(role):
        email, origin = f"{role}@example.com", tenant.servers[0].origin
        tenant.add("members", email=email, role=role)
        with httpx.Client(base_url=origin, trust_env=False, verify=False) as http:
            sign_in(http, tenant.operator.run("sign_in_link", "--email", email, "--url", origin))
            return words(http.get(f"/tenants/{tenant.slug}/sessions/{session}/"))

    page = read_as("auditor")
    for shown in (
        "Tool calls4 1 blocked",
        *("calls itself test-client", "shop__echo Allowed", '"text": "<i>private</i>"'),
        *(
            "shop__echo Retry",
            "got the outcome of a call above",
            "result A private sulk",
            "Answered with an error",
        ),
        *("Out of stock.", "shop__delete Blocked not forwarded", "It is unknown whether the tool ran"),
        *("prompts/get", '"name": "greet"', "A private greeting"),
    ):
        assert shown in page
        page = page[page.index(shown) :]
    assert "private" not in read_as("approver")
