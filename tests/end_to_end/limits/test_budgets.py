import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from gateway.llm.dialects import DIALECTS
from tests.end_to_end.limits.conftest import balance
from tests.support.processes import eventually
from tests.support.provider import chunk, completion, ending, replying, streaming
from tests.support.server import HELLO

# 12 tokens at $2 a million, and 5 at $10.
CALL_USD = 0.000074


def usage(output):
    return {"prompt_tokens": 12, "completion_tokens": output}


def test_a_spent_budget_refuses_by_name_sends_nothing_and_is_an_event(admin, agent, provider, name):
    admin.budget("daily", per="agent", period="day", max_turns=1)
    client = openai.OpenAI(
        base_url=f"{agent.base_url}/v1", api_key=agent.key, default_headers={"X-Countersign-Session": name}
    )
    client.chat.completions.create(model="m", messages=HELLO)
    with pytest.raises(openai.PermissionDeniedError, match=r'policy "daily" .* resets at 20') as refused:
        client.chat.completions.create(model="m", messages=HELLO)
    assert (refused.value.code, refused.value.response.headers["x-should-retry"]) == (
        "budget_exceeded",
        "false",
    )
    assert len(provider.received) == balance(agent)["spent"] == 1
    (event,) = agent.evidence(name).of_type("call.refused")
    assert [(each["policy"], each["action"]) for each in event["findings"]] == [("daily", "refused")]
    assert admin.agent("other-bot").chat().status_code == 200


def test_an_ample_budget_leaves_the_request_alone_and_is_charged_what_the_receipt_says(
    admin, agent, provider
):
    admin.budget(period="month", max_usd=25)
    replies = [agent.chat(), agent.chat(max_tokens=128_000, stream=True)]
    assert [sent.json.get("max_tokens") for sent in provider.received] == [None, 128_000]
    left = balance(agent)
    assert (left["spent"], left["held"], left["remaining"]) == (2 * CALL_USD, 0, 25 - 2 * CALL_USD)
    assert left["resets_at"].endswith("-01T00:00:00Z")
    for reply in replies:
        evidence = agent.evidence(reply)
        assert (
            list(evidence.finished["charges"].values()) == [evidence.receipt.usage.cost_usd_nanos] == [74_000]
        )


@pytest.mark.parametrize(
    "asked", [{}, {"max_tokens": 128_000}, {"max_completion_tokens": 128_000}, {"max_tokens": -1, "n": 2}]
)
def test_near_the_cap_the_limit_is_lowered_and_the_event_says_so(admin, agent, provider, asked):
    admin.budget(max_usd=0.01)
    (started,) = agent.evidence(agent.chat(**asked)).of_type("call.started")
    field = next(iter(asked), "max_tokens")
    assert 400 < provider.received[0].json[field] * asked.get("n", 1) <= 500
    assert (started["changes"], started["output_limit"]) == ([field], provider.received[0].json[field])
    assert started["findings"][0]["action"] == "limited"


def test_when_a_session_can_afford_one_call_and_several_start_only_one_runs(admin, agent, provider, name):
    admin.budget(per="session", max_tokens=150)
    release = threading.Event()
    provider.default = streaming(chunk("slow"), release, ending(usage=usage(100)))
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(agent.chat, session=name, stream=True, max_tokens=100) for _ in range(6)]
        eventually(lambda: sum(call.done() for call in calls) == 5)
        release.set()
    replies = sorted((call.result() for call in calls), key=lambda reply: reply.status_code)
    assert [reply.status_code for reply in replies] == [200, *[429] * 5]
    assert (replies[1].headers["x-countersign-error"], replies[1].headers["retry-after"]) == (
        "budget_held",
        "1",
    )
    assert len(provider.received) == 1
    assert agent.evidence(name).receipt.refused_calls == 5
    # Its successor goes on counting.
    assert balance(agent, name)["spent"] == 112
    assert agent.chat(session=name, messages=HELLO * 3).status_code == 403


def test_calls_that_holds_keep_out_run_in_order_once_there_is_room(admin, agent, provider):
    admin.budget(max_tokens=1500)
    release = threading.Event()
    provider.will(streaming(chunk("slow"), release, ending()))
    with agent.open_stream(max_tokens=1000) as first, ThreadPoolExecutor(4) as pool:
        waiting = []
        for number in range(4):
            waiting.append(pool.submit(agent.chat, max_tokens=1000, user=str(number)))
            release.wait(0.15)
        assert len(provider.received) == 1
        release.set()
        first.read()
    assert [call.result().status_code for call in waiting] == [200] * 4
    assert [sent.json["user"] for sent in provider.received[1:]] == ["0", "1", "2", "3"]


def test_a_one_shot_call_gets_a_session_budget_of_its_own(admin, agent, provider):
    admin.budget(per="session", max_tokens=100)
    assert [agent.chat().status_code for _ in range(8)] == [200] * 8
    assert agent.chat(messages=HELLO * 20).status_code == 403


def test_subjects_have_a_budget_each_across_agents_with_overrides_and_top_ups(admin, agent):
    top_ups = [
        {"holder": "u3", "max_turns": 1, "expires_at": "2999-01-01T00:00:00Z"},
        {"holder": "u1", "max_turns": 9, "expires_at": "2020-01-01T00:00:00Z"},
    ]
    admin.budget(per="subject", max_turns=1, overrides=[{"holder": "u2", "max_turns": 3}], top_ups=top_ups)
    for subject, allowed in {"u1": 1, "u2": 3, "u3": 2}.items():
        keys = [admin.agent(name, subject=subject) for name in ("bot", "other-bot")]
        statuses = [keys[turn % 2].chat().status_code for turn in range(4)]
        assert statuses == [200] * allowed + [403] * (4 - allowed)
    nobody = agent.chat()
    assert (nobody.status_code, "has no subject" in nobody.text) == (403, True)


def test_a_team_shares_one_budget(admin):
    admin.budget(per="team", max_turns=1, agents=["red-*"])
    assert [admin.agent(name).chat().status_code for name in ("red-1", "red-2", "bot")] == [200, 403, 200]


def test_a_changed_cap_binds_the_next_call_and_a_new_budget_starts_at_zero(admin, agent):
    agent.chat()
    admin.budget(max_turns=1)
    assert [agent.chat().status_code for _ in range(2)] == [200, 403]
    admin.change("cap", max_turns=2)
    assert [agent.chat().status_code for _ in range(2)] == [200, 403]


def test_an_observing_budget_counts_and_changes_nothing(admin, agent, provider):
    admin.budget(max_usd=0.00001, mode="observe")
    (started,) = agent.evidence(agent.chat()).of_type("call.started")
    assert provider.received[0].json == {"model": "m", "messages": HELLO}
    assert started["findings"][0]["action"] == "would_have_refused"
    assert balance(agent)["spent"] == CALL_USD


def test_a_model_with_no_price_is_refused_under_a_dollar_budget_only(admin, agent):
    admin.budget("tokens", max_tokens=10**6)
    assert agent.chat(model="unpriced").status_code == 200
    admin.budget(max_usd=100)
    error = agent.chat(model="unpriced").json()["error"]
    assert (error["code"], "no known price" in error["message"]) == ("price_unknown", True)


def test_a_call_that_never_left_or_was_turned_down_is_refunded(admin, agent, provider):
    admin.budget(max_usd=1, max_turns=1)
    provider.will(replying({"error": {"message": "no"}}, 400))
    assert [agent.chat(model=model).status_code for model in ("unreachable", "m")] == [502, 400]
    assert [
        (balance(agent, meter=m)["spent"], balance(agent, meter=m)["held"]) for m in ("usd", "turns")
    ] == [(0, 0)] * 2


def test_a_fallback_needs_room_of_its_own(admin, agent, provider):
    admin.budget(max_turns=3)
    provider.will(replying({"error": {"message": "busy"}}, 503))
    assert agent.chat(model="twice").status_code == 200
    assert balance(agent)["spent"] == 1
    admin.change("cap", max_turns=2)
    provider.will(lambda reply: None)
    cut = agent.chat(model="twice")
    assert (cut.status_code, len(provider.received)) == (502, 3)
    assert agent.evidence(cut).of_type("call.refused")[0]["error"]["code"] == "budget_exceeded"


def test_what_a_provider_bills_beyond_the_hold_is_charged_in_full(admin, agent, provider):
    admin.budget(max_tokens=100)
    provider.will(replying(completion(usage=usage(500))))
    assert agent.chat(max_tokens=10).status_code == 200
    assert (balance(agent)["spent"], balance(agent)["remaining"], agent.chat().status_code) == (512, 0, 403)


def paced_words(count):
    """A provider that ignores the output limit."""

    def script(reply):
        reply.start_stream()
        for _ in range(count // 10):
            reply.send(chunk("word ") * 10)
            threading.Event().wait(0.002)
        reply.send(ending(usage=usage(count)))
        reply.end_stream()

    return script


def test_a_stream_that_runs_past_its_hold_extends_it(admin, agent, provider):
    admin.budget(max_tokens=10_000)
    provider.will(paced_words(600))
    reply = agent.chat(stream=True, max_tokens=20)
    assert reply.text.endswith("[DONE]\n\n")
    assert agent.evidence(reply).of_type("hold.raised")[-1]["hold"]["output_tokens"] > 300
    assert (balance(agent)["spent"], balance(agent)["held"]) == (612, 0)


@pytest.mark.parametrize("per", ["tenant", "session"])
def test_a_stream_that_runs_past_its_budget_is_cut_with_an_error_event(admin, agent, provider, per):
    admin.budget(per=per, max_tokens=300)
    provider.will(paced_words(20_000))
    reply = agent.chat(stream=True, max_tokens=20)
    assert json.loads(reply.text.rsplit("data: ", 1)[1])["error"]["code"] == "budget_exceeded"
    assert 250 < reply.text.count("word ") < 600
    finished = agent.evidence(reply).finished
    assert (finished["outcome"], finished["usage"]["estimated"]) == ("cut", True)
    assert 250 < finished["usage"]["input_tokens"] + finished["usage"]["output_tokens"] <= 300


def test_a_stream_that_fills_its_limit_exactly_is_not_cut(admin, agent, provider):
    admin.budget(max_tokens=400)
    provider.will(paced_words(300))
    assert agent.chat(stream=True, max_tokens=300).text.endswith("[DONE]\n\n")
    assert provider.received[0].json["max_tokens"] == 300


def test_a_client_that_leaves_is_charged_once_an_estimate_that_covers_what_it_got(admin, agent, provider):
    admin.budget(max_tokens=10_000)
    provider.will(streaming(chunk("word ") * 40, threading.Event()))
    with agent.open_stream(max_tokens=1000) as reply:
        next(reply.iter_bytes())
    charged = agent.evidence(reply).receipt.usage
    assert charged.estimated
    assert 40 <= charged.output_tokens < 250
    assert (balance(agent)["spent"], balance(agent)["held"]) == (
        charged.input_tokens + charged.output_tokens,
        0,
    )


def test_each_threshold_alerts_once_and_a_refusal_counts_as_full(admin, agent, provider, install, server):
    admin.budget("alerting", max_tokens=530, alert_at=[25, 50, 100])
    provider.default = replying(completion(usage=usage(88)))
    assert [agent.chat(max_tokens=5).status_code for _ in range(7)] == [200] * 5 + [403] * 2
    alerts = install.sql(
        "SELECT percent, spent FROM gateway_alert WHERE ledger_id LIKE 'alerting#%' ORDER BY id"
    )
    assert alerts == [(25, 200), (50, 300), (100, 500)]
    assert server.log.count("The budget alerting#") == 3


# A dialect that is added needs a call here.
BILLABLE_CALLS = {"openai-chat": lambda agent, **fields: agent.chat(**fields)}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [False, True])
def test_every_billable_route_debits_every_budget(admin, provider, name, dialect, stream):
    for per in ("tenant", "team", "agent", "subject", "session"):
        admin.budget(per, per=per, max_usd=1)
    agent = admin.agent("red-1", subject="u1")
    BILLABLE_CALLS[dialect](agent, stream=stream, session=name).raise_for_status()
    listed = agent.http.get("/v1/budgets", headers={"X-Countersign-Session": name}).json()["data"]
    assert [each["spent"] for each in listed] == [CALL_USD] * 5


@pytest.mark.parametrize(
    ("reported", "usd"),
    [
        (
            {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 900}},
            0.00065,
        ),
        ({"prompt_tokens": 0, "completion_tokens": 0}, 0),
    ],
)
def test_cached_and_zero_usage_reach_the_ledger_as_reported_streamed_or_not(
    admin, agent, provider, reported, usd
):
    admin.budget(max_usd=1)
    provider.will(replying(completion(usage=reported)), streaming(chunk("Hi"), ending(usage=reported)))
    for calls, stream in enumerate((False, True), 1):
        agent.chat(stream=stream)
        assert balance(agent)["spent"] == calls * usd


@pytest.mark.parametrize(("text", "status"), [("plain word", 200), ("3141592653", 403), ("Zm9vYmFy+Q", 403)])
def test_dense_input_is_held_for_more_tokens_than_prose(admin, agent, text, status):
    admin.budget(max_tokens=5000)
    assert agent.chat(messages=[{"role": "user", "content": text * 1000}], max_tokens=5).status_code == status
