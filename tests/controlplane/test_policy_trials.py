"""Who may try a draft, what a trial leaves behind, and how far it looks."""

from dataclasses import replace

import pytest
from django.core.exceptions import PermissionDenied
from django.db import connection
from django.test.utils import CaptureQueriesContext

from controlplane.content_reads import ContentRead
from controlplane.policy_trials import run_trial
from gateway.models import Piece, Session
from gateway.trials import limits
from gateway.trials.trial import JUDGES
from gateway.trials.verdicts import Gap
from tenants.models import Member
from tenants.policies.kinds import KINDS, read_spec
from tenants.roles import COMMAND_LINE
from tests.support.journal import Recorder

MAIL = [{"role": "user", "content": "Write to ann@example.com"}]
TOOLS = {"tools": ["a"], "approvers": ["a@example.com"]}


def trial(tenant, kind, agents=(), actor=COMMAND_LINE, **spec):
    return run_trial(actor, tenant, kind, read_spec(kind, spec), agents)


def gaps(report):
    return {Gap(each.reason): each.calls for each in report.unjudged}


def test_every_kind_has_a_judge():
    assert JUDGES.keys() == KINDS.keys()


def test_content_is_read_only_with_leave_and_a_log_row_is_all_that_is_written(acme, rival, recorder):
    recorder.call("chat", MAIL)
    Recorder(rival).call("chat", MAIL)
    admin = Member.of(acme).get(role="admin").as_actor()
    for kind, spec, reads in [
        ("guardrail", {"detectors": ["email"]}, True),
        ("loop", {}, True),
        ("arguments", {"tools": ["a"], "schema": {}}, True),
        ("tools", {"deny": ["a"], "proposed": True}, True),
        ("approval", TOOLS | {"when": [{"argument": "a", "above": 1}]}, True),
        ("budget", {"payouts": {"a": {"tools": ["a"], "argument": "a", "max": 1}}}, True),
        ("budget", {"max_usd": 1}, False),
        ("models", {"deny": ["a"]}, False),
        ("tools", {"deny": ["a"]}, False),
        ("approval", TOOLS, False),
    ]:
        logged = ContentRead.of(acme).count()
        with CaptureQueriesContext(connection) as queries:
            assert trial(acme, kind, actor=replace(admin, read_content=reads), **spec).sessions == 1
        writes = [each for each in queries if not each["sql"].startswith(("SELECT", "DECLARE"))]
        assert len(writes) == ContentRead.of(acme).count() - logged == reads
        if reads:
            with pytest.raises(PermissionDenied):
                trial(acme, kind, actor=replace(admin, read_content=False), **spec)
        else:
            assert not any("gateway_piece" in each["sql"] for each in queries)


def test_it_says_what_it_could_not_judge_and_how_far_it_looked(acme, recorder, monkeypatch):
    Recorder(acme, "other").call("oldest", MAIL)
    erased, spoiled = recorder.call("erased", MAIL), recorder.call("spoiled", MAIL)
    Piece.unscoped.filter(session=erased).delete()
    Session.unscoped.filter(id=spoiled.id).update(state="quarantined")
    recorder.call("newest", MAIL)
    recorder.refuse("newest")

    report = trial(acme, "guardrail", detectors=["email"])
    assert [example.session_name for example in report.examples] == ["newest", "oldest"]
    assert gaps(report) == {Gap.REFUSED: 1, Gap.CONTENT: 1}
    assert "left out: 1" in report.notes[-1]
    assert "ann@" not in repr(report)
    assert gaps(trial(acme, "guardrail", detectors=["credentials"])) == {Gap.CREDENTIALS: 4}
    assert gaps(trial(acme, "authzen", backend="point")) == {Gap.DECISION_POINT: 4}
    assert gaps(trial(acme, "models", deny=["m"])) == {Gap.ROUTE: 4}

    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_CONTENT_BYTES", 10)
        assert gaps(trial(acme, "guardrail", detectors=["email"])) == {Gap.SPENT: 4}
    for limit in ("MAX_SESSIONS", "MAX_EVENTS"):
        with monkeypatch.context() as patch:
            patch.setattr(limits, limit, 1)
            everyone, other = (trial(acme, "budget", agents, max_turns=0) for agents in ([], ["oth*"]))
        assert (everyone.sessions, everyone.is_whole_record) == (1, False)
        # A busy agent does not crowd out the one that the draft is for.
        assert (other.examples[0].session_name, other.is_whole_record) == ("oldest", True)


def test_calls_that_ran_at_once_meet_each_others_holds(acme, recorder):
    first, second = recorder.admit("a", max_tokens=100), recorder.admit("b", max_tokens=100)
    recorder.lose(recorder.admit("c", max_tokens=100))
    # The first never ends, so its holds stay.
    recorder.settle(second)
    assert first.event.hold.output_tokens == 100
    crowded = trial(acme, "rate", max_concurrent=1)
    assert sorted(example.session_name for example in crowded.examples) == ["b", "c"]
    assert trial(acme, "rate", per="session", max_concurrent=1).counts["passed"] == 3
    held = trial(acme, "budget", max_turns=1)
    assert ["running calls hold" in example.reason for example in held.examples] == [True, True]


def test_a_job_that_reuses_its_name_inherits_no_loop_from_a_later_run(acme, recorder):
    recorder.close(recorder.call("nightly", MAIL))
    for _ in range(3):
        latest = recorder.call("nightly", MAIL)
    assert [example.session for example in trial(acme, "loop", repeats=2).examples] == [str(latest.id)]
