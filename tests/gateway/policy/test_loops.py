import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.llm.dialects import CHAT
from gateway.policy import loops
from gateway.policy.cycles import Trails
from gateway.policy.findings import Findings
from gateway.refusals import Code, Refusal
from tests.gateway.policy.callers import caller_under, policy
from tests.gateway.policy.more_transcripts import MORE_LOOPS, MORE_SOUND
from tests.gateway.policy.transcripts import LOOPS, SOUND, call, history, stuck, turn, user
from tests.gateway.policy.unseen_transcripts import UNSEEN_LOOPS, UNSEEN_SOUND
from tests.support.provider import completion

WATCHER = policy("loop", enforces=False)


@pytest.fixture(autouse=True)
def _no_trails(monkeypatch):
    monkeypatch.setattr(loops, "_trails", Trails())


def judge(messages, *policies, session=None):
    document, findings = {"model": "m", "messages": messages}, Findings()
    body = json.dumps(document).encode()
    caller = caller_under(*policies or [WATCHER])
    verdict = loops.judge_loops(caller, session, CHAT, body, CHAT.read_request(document, len(body)), findings)
    return findings, verdict


def trips(exchanges, *policies, session="s"):
    """The numbers, from 1, of the requests that were taken for a loop. An answer of None is a failure."""
    tripped = []
    for number, (question, answer) in enumerate(exchanges, 1):
        findings, verdict = judge(user(question), *policies, session=session)
        tripped += [number] * len(findings)
        if answer is not None and verdict.on_reply:
            verdict.on_reply(CHAT.read_reply(completion(answer)))
    return tripped


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_noticed(name):
    ([finding], verdict) = judge(LOOPS[name])
    assert (finding.action, verdict.note) == ("would_have_refused", None)


@pytest.mark.parametrize("name", SOUND)
def test_sound_work_is_left_alone(name):
    assert judge(SOUND[name])[0] == []


@pytest.mark.parametrize(
    ("looping", "sound", "missed", "false_alarms"),
    [
        (
            MORE_LOOPS,
            MORE_SOUND,
            {"xml agent", "cycle of five", "a shipped order looked up again"},
            {"log reader"},
        ),
        (UNSEEN_LOOPS, UNSEEN_SOUND, {"check_weather"}, {"poll italian plain"}),
    ],
)
def test_the_known_mistakes_are_the_only_ones(looping, sound, missed, false_alarms):
    assert {name for name, messages in looping.items() if not judge(messages)[0]} == missed
    assert {name for name, messages in sound.items() if judge(messages)[0]} == false_alarms


@pytest.mark.parametrize("repeats", [2, 5, 50])
def test_it_takes_as_many_repeats_as_the_policy_says(repeats):
    watcher = policy("loop", enforces=False, repeats=repeats)
    assert not judge(history(stuck, range(repeats - 1)), watcher)[0]
    assert judge(history(stuck, range(repeats)), watcher)[0][0].tool == "read_file"


@pytest.mark.parametrize(
    "step",
    [
        lambda n: call("run", {}, "Error\n" + f"{n}s\n" * 900),
        lambda n: call("run", {}, "Error" + "\n" * 60_000 + f"{n}s"),
        lambda n: call("find", {"q": ["b c d"] * 440 + [["x y z", "y x z"][n == 7]]}, "Error"),
        lambda n: [{"role": "assistant", "tool_calls": [{}] * 5000}, *user("No.")],
        lambda n: turn("Hi.", [{"type": "thinking", "thinking": [{}] * 5000}]),
    ],
)
def test_a_history_that_would_take_long_to_compare_is_no_loop(step):
    assert judge(history(step))[0] == []


def test_many_policies_share_one_look_at_a_history():
    watchers = [policy("loop", f"p{n}", enforces=False, repeats=n) for n in range(50, 1, -1)]
    failing = history(lambda n: call("run", {}, f"Error: the upstream gave up after {n}.5s"), range(40))
    assert [finding.policy for finding in judge(failing, *watchers)[0]] == [f"p{n}" for n in range(40, 1, -1)]


def test_a_tenant_can_name_its_own_polls():
    polling = history(lambda n: call("jobs__abfragen", {}, "läuft"))
    assert judge(polling)[0]
    assert not judge(polling, policy("loop", ignore_tools=["jobs__*"]))[0]


def test_policies_can_escalate():
    ladder = [
        policy("loop", "a", repeats=3, action="correct", message="Think again."),
        policy("loop", "b", repeats=5),
        policy("loop", "c", repeats=7, action="end"),
    ]
    assert judge(history(stuck, range(4)), *ladder)[1].note == "Think again."
    for steps, ends_session in ((5, None), (7, "loop")):
        with pytest.raises(Refusal) as refused:
            judge(history(stuck, range(steps)), *ladder)
        assert (refused.value.code, refused.value.ends_session) == (Code.LOOP_DETECTED, ends_session)


def test_an_observer_adds_no_message():
    [finding], verdict = judge(history(stuck), policy("loop", enforces=False, action="correct"))
    assert (finding.action, verdict.note) == ("would_have_corrected", None)


@pytest.mark.parametrize(
    ("exchanges", "tripped"),
    [
        ([("Plan?", "Step one.")] * 7, [6, 7]),
        ([("Plan?", "Step one."), ("Check?", "Wrong.")] * 6, [11, 12]),
        ([("Plan?", "Step one.")] * 5 + [("Another way?", "Yes."), ("Plan?", "Step one.")], []),
        ([("Plan?", None)] * 20, []),
        ([("A name?", f"Name {n}") for n in range(20)], []),
        ([(f"Is {n} a number?", "Yes.") for n in range(20)], []),
        ([pair for n in range(20) for pair in (("Title?", "Work"), (f"Step {n}", "Done."))], []),
        ([('The job says {"status": "pending"}. What now?', "Ask again.")] * 20, []),
    ],
)
def test_a_request_that_is_sent_again_for_the_same_answer(exchanges, tripped):
    assert trips(exchanges) == tripped


def test_requests_count_only_within_a_named_session_and_without_a_pause(monkeypatch):
    same = [("Plan?", "Step one.")]
    assert trips(same * 9, session=None) == trips(same * 5) == trips(same, session="other") == []
    assert trips(same) == [1]
    later = time.monotonic() + Trails.FORGET_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later + 1)
    assert trips(same) == []


def test_the_oldest_session_is_forgotten_first(monkeypatch):
    monkeypatch.setattr(Trails, "MAX_SESSIONS", 2)
    same = [("Plan?", "Step one.")]
    for session in "abc":
        trips(same * 5, session=session)
    assert (trips(same, session="b"), trips(same, session="a")) == ([1], [])


_values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text("ab 1", max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "cmd"]), inner),
    max_leaves=5,
)


@given(st.lists(st.tuples(_values, _values), min_size=2, max_size=4), st.sampled_from(["error", "ok"]))
def test_any_arguments_are_read_and_a_new_message_always_ends_a_loop(steps, result):
    pair = lambda both: call("a", both[0], result)[:1] + call("a", both[1], result)  # noqa: E731
    messages, watcher = history(pair, steps * 2), policy("loop", enforces=False, repeats=2)
    assert len(judge(messages, watcher)[0]) <= 1
    assert judge(messages + user("Stop that."), watcher)[0] == []
