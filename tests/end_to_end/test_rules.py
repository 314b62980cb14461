"""The policies that say what may be called, from an agent's side."""

import openai
import pytest

from tests.gateway.policy.transcripts import call, history, stuck, user
from tests.support.processes import free_port
from tests.support.provider import PROVIDER_KEY, Provider, replying
from tests.support.server import standard_config

TENANT = "rules"
SECRET = "sk-" + "a1B2" * 8
ALLOW, DENY = replying({"decision": True}), replying({"decision": False, "context": {"why": "private"}})


@pytest.fixture(scope="module")
def _point():
    with Provider() as point:
        yield point


@pytest.fixture
def point(_point):
    _point.reset()
    _point.default = ALLOW
    return _point


@pytest.fixture(scope="module")
def keys(install, _provider, _point):
    config = standard_config(_provider.url, TENANT)
    config["backends"] += [
        {"name": "point", "kind": "authzen", "url": _point.url, "api_key_env": "PROVIDER_KEY"},
        {"name": "down", "kind": "authzen", "url": f"http://127.0.0.1:{free_port()}"},
    ]
    to = lambda *models: [{"backend": "provider", "model": model} for model in models]  # noqa: E731
    config["models"] += [
        {"name": "smart", "targets": to("big-1")},
        {"name": "either", "targets": to("big-1", "small-1")},
        {"name": "*", "targets": [{"backend": "provider"}]},
    ]
    install.apply(config)
    admin = install.run("key", "create", "--tenant", TENANT, "--role", "admin").stdout.strip()
    return admin, install.agent_key("--subject", "pat", "--scope", "session:content", tenant=TENANT)


@pytest.fixture
def agent(server, keys, provider):
    return server.agent(keys[1], TENANT)


@pytest.fixture
def under(server, keys):
    """Adds a policy to a tenant that starts each test with none."""
    url, headers = f"/api/v1/tenants/{TENANT}/policies/", {"Authorization": f"Bearer {keys[0]}"}
    for policy in server.http.get(url, headers=headers).json()["results"]:
        server.http.delete(f"{url}{policy['name']}/", headers=headers).raise_for_status()

    def add(kind, name="p", **fields):
        reply = server.http.post(url, json={"name": name, "kind": kind, **fields}, headers=headers)
        assert reply.status_code == 201, reply.text

    return add


def sdk(agent, session=None):
    headers = {"X-Countersign-Session": session} if session else {}
    return openai.OpenAI(base_url=f"{agent.base_url}/v1", api_key=agent.key, default_headers=headers)


def check(agent, tool, **arguments):
    return agent.http.post("/v1/tools/check", json={"tool": tool, "arguments": arguments})


def actions(agent, session):
    events = agent.evidence(session).events
    return [(finding["kind"], finding["action"]) for event in events for finding in event.get("findings", ())]


def test_no_alias_or_wildcard_reaches_a_denied_model(agent, under, provider):
    under("models", "no-big", deny=["big-*"])
    client = sdk(agent)
    for model in ("big-1", "BIG-2", "smart"):
        with pytest.raises(openai.PermissionDeniedError, match=r'"no-big.*GET /v1/models') as refused:
            client.chat.completions.create(model=model, messages=user("Hi"))
        assert refused.value.code == "policy_denied"
        assert agent.http.get(f"/v1/models/{model}").status_code == 404
    assert actions(agent, agent.chat(model="either")) == [("models", "corrected")]
    assert [received.json["model"] for received in provider.received] == ["small-1"]
    assert [model.id for model in client.models.list()] == ["either", "m"]


def test_policies_that_each_deny_a_target_leave_none(agent, under):
    under("models", "a", deny=["big-1"])
    under("models", "b", deny=["small-1"])
    assert agent.chat(model="either").status_code == 403
    assert [model.id for model in sdk(agent).models.list()] == ["m"]


def test_allow_is_about_the_name_that_is_asked_for(agent, under):
    under("models", allow=["smart"])
    under("models", "for-another", deny=["*"], agents=["other-bot"])
    assert [agent.chat(model=model).status_code for model in ("smart", "big-1", "m")] == [200, 403, 403]


def test_a_models_policy_that_observes_changes_nothing(agent, under, provider):
    under("models", deny=["big-*"], mode="observe")
    assert actions(agent, agent.chat(model="smart")) == [("models", "would_have_refused")]
    assert actions(agent, agent.chat(model="either")) == [("models", "would_have_corrected")]
    assert [received.json["model"] for received in provider.received] == ["big-1", "big-1"]
    assert len(sdk(agent).models.list().data) == 3


@pytest.mark.parametrize("lists", [{"deny": ["big-1"]}, {"allow": ["m", "small-*1"]}])
def test_no_field_of_the_request_reaches_a_model_that_is_not_allowed(agent, under, provider, lists):
    def naming(model):
        return [
            {"models": ["m", model]},
            {"fallbacks": [model]},
            {"fallbacks": [{"model": model, "messages": user("Hi")}]},
            {"fallbacks": [{"model": "m", "fallbacks": [model]}]},
            {"context_window_fallbacks": [{"m": [model]}]},
            {"context_window_fallback_dict": {"m": model}},
            {"fallbacks": [{"api_key": "private", "messages": user("Private")}, model]},
            {"providerOptions": {"gateway": {"models": [model]}}},
            {"user_config": {"model_list": [{"model_name": "x", "litellm_params": {"model": model}}]}},
            {"extra_body": {"model": model}},
            {"Model": model},
            {"model": f"small-1, {model}"},
        ]

    under("models", **lists)
    for fields in naming("big-1"):
        reply = agent.chat(**fields)
        assert (reply.status_code, 'the model \\"big-1\\"' in reply.text) == (403, True), fields
    assert agent.chat(models=[f"small-{n}1" for n in range(33)]).status_code == 400
    assert provider.received == []
    for fields in [*naming("small-1"), {"metadata": {"model": "big-1"}}]:
        agent.chat(**fields).raise_for_status()
        assert fields.items() <= provider.received[-1].json.items()


def test_a_requests_fallbacks_are_observed_and_put_to_a_decision_point(agent, under, point):
    under("models", deny=["big-*"], mode="observe")
    assert actions(agent, agent.chat(models=["big-1"])) == [("models", "would_have_refused")]
    under("authzen", "central", backend="point")
    point.will(ALLOW, DENY)
    assert agent.chat(models=["m", "big-1"]).status_code == 403
    assert [asked.json["resource"]["id"] for asked in point.received] == ["m", "big-1"]


def test_tools_arguments_and_missions_judge_a_check(agent, under):
    under("tools", "no-shell", deny=["shell"])
    under("arguments", "small", tools=["refund"], schema={"properties": {"usd": {"maximum": 50}}})
    under("mission", "support", intents={"help": ["refund", "shell"], "sell": ["quote"]}, allow=["help"])
    assert check(agent, "refund", usd=50).json()["allowed"] is True
    for tool, policy in (("shell", "no-shell"), ("refund", "small"), ("quote", "support")):
        verdict = check(agent, tool, usd=51).json()
        assert (verdict["allowed"], verdict["error"]["code"]) == (False, "policy_denied")
        assert f'The policy "{policy}"' in verdict["error"]["message"]


def test_a_loop_is_refused_until_a_person_speaks(agent, under, provider, name):
    under("loop")
    with pytest.raises(openai.PermissionDeniedError) as refused:
        sdk(agent, name).chat.completions.create(model="m", messages=history(stuck))
    assert (refused.value.code, provider.received) == ("loop_detected", [])
    assert agent.chat(session=name, messages=history(stuck) + user("Try app.yml.")).status_code == 200
    assert actions(agent, name) == [("loop", "refused")]


def test_a_mask_does_not_make_a_batch_look_like_a_loop(agent, under, provider):
    under("loop")
    under("guardrail", "private", action="mask", detectors=["email"])
    batch = history(lambda n: call("invite", {"to": f"guest{n}@example.com"}, "ok"))
    assert agent.chat(messages=batch).status_code == 200
    assert b"guest1@" not in provider.received[0].body


def test_a_corrective_message_is_sent_and_recorded(agent, under, provider, name):
    under("loop", action="correct", message="Try another file.")
    looping = history(stuck)
    agent.chat(session=name, messages=looping).raise_for_status()
    evidence = agent.evidence(name)
    (started,) = evidence.of_type("call.started")
    assert provider.received[0].json["messages"] == looping + user("Try another file.")
    assert evidence.messages(started) == provider.received[0].json["messages"]
    assert started["changes"] == ["corrective_message_added"]


@pytest.mark.parametrize("stream", [False, True])
def test_resending_ends_the_session_but_retries_do_not(agent, under, provider, name, stream):
    under("loop", action="end", repeats=2)
    provider.will(*[replying({"error": {"message": "Busy"}}, 500)] * 3)
    replies = [agent.chat(session=name, stream=stream) for _ in range(6)]
    assert [reply.status_code for reply in replies] == [500, 500, 500, 200, 200, 403]
    assert agent.evidence(name).receipt.stop_reason == "loop"


def test_a_decision_point_learns_who_calls_what_and_no_prompt(agent, under, point, provider, name):
    under("authzen", backend="point")
    point.will(ALLOW, DENY)
    allowed, denied = (agent.chat(model="smart", session=name, messages=user("Private")) for _ in range(2))
    assert (allowed.status_code, denied.status_code, len(provider.received)) == (200, 403, 1)
    asked = point.received[1]
    assert denied.json()["error"]["code"] == "policy_denied"
    assert asked.headers["X-Request-ID"] in denied.text
    assert b"private" not in (asked.body + denied.content).lower()
    assert asked.path == "/v1/access/v1/evaluation"
    assert asked.headers["Authorization"] == f"Bearer {PROVIDER_KEY}"
    subject, resource = asked.json["subject"], asked.json["resource"]
    assert (subject["type"], subject["id"], subject["properties"]["on_behalf_of"]) == ("agent", "bot", "pat")
    assert (asked.json["action"]["name"], resource["type"], resource["id"]) == (
        "models/call",
        "model",
        "smart",
    )
    assert resource["properties"]["targets"] == [{"backend": "provider", "model": "big-1"}]
    assert asked.json["context"] == {"tenant": TENANT, "policy": "p", "session": name}


def test_a_decision_point_is_asked_last_and_only_about_its_calls(agent, under, point):
    under("authzen", "a", backend="point", calls="tools")
    under("authzen", "b", backend="point", calls="tools", send_arguments=True)
    under("tools", "local", deny=["shell"])
    assert agent.chat().status_code == 200
    assert check(agent, "shell").json()["allowed"] is False
    assert point.received == []
    point.will(ALLOW, DENY)
    assert check(agent, "deploy", key=SECRET, region="eu").json()["error"]["code"] == "policy_denied"
    assert [asked.json["resource"]["properties"] for asked in point.received] == [
        {},
        {"arguments": {"key": "[redacted:api_key]", "region": "eu"}},
    ]


def test_anything_but_a_clear_decision_is_503(agent, under, point, provider):
    under("authzen", backend="point", timeout_seconds=1)
    unclear = [
        replying({"decision": "true"}),
        replying({"decision": 1}),
        replying([True]),
        replying(b"<html>"),
        replying(b'{"decision": false, "decision": true}'),
        replying({"decision": True, "padding": "x" * 70_000}),
        replying({"decision": True, "key": PROVIDER_KEY}, 403),
        replying(b"", 307, {"Location": point.url}),
        lambda reply: reply.wait_for_hangup(),
        lambda reply: None,
    ]
    for script in unclear:
        point.default = script
        reply = agent.chat()
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "decision_point_unavailable")
        assert "retry-after" in reply.headers
        assert not any(secret in reply.text for secret in (PROVIDER_KEY, "127.0.0.1", str(point.port)))
    assert provider.received == []


def test_a_dropped_connection_is_tried_once_more(agent, under, point):
    under("authzen", backend="point")
    point.will(lambda reply: None)
    assert (agent.chat().status_code, len(point.received)) == (200, 2)


def test_a_decision_point_that_is_down_stops_tools_too(agent, under):
    under("authzen", backend="down")
    reply = check(agent, "deploy")
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "decision_point_unavailable")


def test_a_decision_point_that_only_observes_refuses_nothing(agent, under, point):
    under("authzen", "a", backend="point", mode="observe")
    under("authzen", "b", backend="down", mode="observe")
    point.will(DENY)
    reply = agent.chat().raise_for_status()
    assert actions(agent, reply) == [("authzen", "would_have_refused")] * 2


def test_a_decision_point_hears_nothing_once_a_change_leaves_it_out(agent, under, point):
    under("authzen", backend="point")
    agent.chat().raise_for_status()
    under("models", "closed", allow=[])
    assert (agent.chat().status_code, len(point.received)) == (403, 1)
