"""Sessions with a legacy backend, through real workers."""

from tests.support.mcp_client import text_of
from tests.support.mcp_scripted import Failure
from tests.support.processes import eventually


def test_two_workers_share_renew_and_end_one_backend_session(cluster, scripted):
    shop = scripted("legacy")
    shop.capabilities["logging"] = {}
    client = cluster.new_tenant({"shop": shop}).client("shop")
    client.request("logging/setLevel", {"level": "error"})
    for _ in range(2):
        shop.received.clear()
        assert [text_of(client.call("echo")) for _ in range(4)] == ["{}"] * 4
        assert len(shop.sessions) == 1
        assert shop.of("tools/call")[-1].session in shop.sessions
        shop.sessions.clear()
    assert shop.calls["echo"] == 8
    assert [call.params for call in shop.of("logging/setLevel")] == [{"level": "error"}]

    client.call("echo")
    assert client.delete().status == 200
    eventually(lambda: not shop.sessions)


def test_a_call_that_a_backend_turns_away_can_be_made_again_under_the_same_id(new_tenant, scripted):
    def busy(call):
        raise Failure(-32000, "Slow down.", 429)

    shop = scripted("legacy")
    client = new_tenant({"shop": shop}).client("shop")
    shop.intercept = lambda call: busy(call) if call.method == "tools/call" else None
    refused = client.try_call("echo", request_id="once")
    assert refused.denial == "rate_limited"
    assert "did not run" in text_of(refused.result)
    shop.intercept = lambda call: None
    assert text_of(client.call("echo", request_id="once")) == "{}"
