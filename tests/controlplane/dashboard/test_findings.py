"""What policies and tokens leave on a session's page."""

import json
from base64 import b64decode

import pytest

from controlplane.dashboard import timeline
from gateway.journal.arrivals import Begin
from gateway.journal.reading import read_events
from gateway.receipts.events import (
    UNLINKED,
    Action,
    CallRefused,
    Failure,
    Finding,
    HoldRaised,
    Outcome,
    StopReason,
    Token,
)
from tests.controlplane.dashboard.reading import page_of, words

MARKUP = "<img/src=x/onerror=alert(1)>"
TOKEN = Token("token-1", "https://issuer.example.com", "pod-7", ("planner", MARKUP))
OBSERVED = Finding("trial", "models", Action.WOULD_REFUSE, "does not allow that model.")


@pytest.fixture
def admit(recorder):
    def admit(findings=(), **fields):
        intent = recorder.intent()
        intent.findings = findings
        begin = Begin(recorder.keys, recorder.principal, "chat", intent)
        for name, value in fields.items():
            setattr(begin.event, name, value)
        recorder.commit(begin)
        return begin

    return admit


def test_a_call_shows_its_findings_its_limit_and_its_token(owner, recorder, admit):
    settle = recorder.settlement(admit(key=None, token=TOKEN, findings=[OBSERVED], output_limit=1200))
    settle.result.event.findings = [Finding("secrets", "guardrail", Action.MASKED, f"masked {MARKUP}.")]
    page = owner.get(page_of(recorder.session(recorder.commit(settle))))
    story = [
        f"instance pod-7 via planner ← {MARKUP}",
        "Would have refused The policy trial does not allow that model.",
        "Hello there.",
        f"Masked The policy secrets masked {MARKUP}.",
        "Output limited to 1,200 tokens",
    ]
    assert sorted(story, key=words(page).index) == story
    assert MARKUP not in page.text


def test_a_fallback_does_not_repeat_the_requests_findings(owner, recorder, admit):
    begin = admit(findings=[OBSERVED])
    second = recorder.intent(call=begin.event.call, attempt=2)
    second.findings = [OBSERVED]
    session = recorder.settle(begin, outcome=Outcome.FAILED, then=second)
    assert words(owner.get(page_of(session))).count("Would have refused") == 1


def test_a_refusal_gives_its_reason_once(owner, recorder):
    refused = Finding("daily", "budget", Action.REFUSED, "is spent.")
    error = Failure("budget_exceeded", 'The policy "daily" is spent.')
    event = CallRefused(
        *UNLINKED, "c", recorder.version(), None, "model", 403, error, "m", TOKEN, [OBSERVED, refused]
    )
    session = recorder.session(recorder.commit(Begin(recorder.keys, recorder.principal, "chat", event)))
    page = words(owner.get(page_of(session)))
    assert (page.count("is spent."), page.count("Would have refused"), page.count("pod-7")) == (1, 1, 1)


def test_a_session_that_a_loop_policy_ended_says_so(owner, recorder):
    error = Failure("loop_detected", 'The policy "stop" ends the session on a loop.')
    event = CallRefused(*UNLINKED, "c", recorder.version(), None, "model", 403, error, "m")
    begin = Begin(recorder.keys, recorder.principal, "chat", event, ends_session=StopReason.LOOP.value)
    page = words(owner.get(page_of(recorder.session(recorder.commit(begin)))))
    assert page.index("ends the session on a loop") < page.index("Ended by a loop policy")


def test_a_raised_hold_adds_nothing_to_the_page(owner, recorder, admit, monkeypatch):
    begin = admit()
    session = recorder.settle(begin)
    plain = words(owner.get(page_of(session)))
    opened, started, finished = read_events(session, 0, 3)
    raised = HoldRaised(*UNLINKED, started.call, 1, started.hold, {})
    monkeypatch.setattr(timeline, "read_events", lambda *_: [opened, started, raised, finished])
    assert words(owner.get(page_of(session))) == plain


def test_rest_serves_a_receipt_that_has_a_subject_and_instances(rest, recorder, admit):
    session = recorder.close(recorder.settle(admit(key=None, token=TOKEN)))
    assert rest.get(f"sessions/{session.id}/").json()["state"] == "closed"
    payload = json.loads(b64decode(rest.get(f"receipts/{session.id}/").json()["receipt"]["payload"]))
    assert (payload["subject"], payload["instances"]) == (recorder.principal.subject_key, ["pod-7"])
