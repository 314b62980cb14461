"""Killed and paused workers, and a database that goes away."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import psycopg
import pytest

from tests.end_to_end.conftest import installed
from tests.support.processes import eventually
from tests.support.provider import answer_plainly, chunk, ending, streaming
from tests.support.services import Postgres

MODES = ["embedded", "production"]


@pytest.mark.parametrize("mode", MODES)
def test_after_kill_9_under_load_completed_calls_have_receipts_and_the_rest_are_uncertain(
    request, tmp_path, provider, mode
):
    never = threading.Event()
    hang = streaming(chunk("partial"), never)
    provider.default = lambda reply: (hang if reply.received.json.get("user") == "hang" else answer_plainly)(
        reply
    )
    completed = []

    def keep_calling(number):
        with suppress(httpx.TransportError):
            for turn in range(5000):
                marker = f"{number}/{turn}"
                reply = agent.chat(
                    session=f"s{number}" if number % 2 else None, stream=number % 4 < 2, user=marker
                )
                assert reply.status_code == 200
                assert reply.text.endswith(("[DONE]\n\n", "}"))
                completed.append((reply.headers["x-countersign-session-id"], marker))

    with installed(request, tmp_path, provider, mode, COUNTERSIGN_LEASE_SECONDS="2") as install:
        server = install.serve()
        agent = server.agent(install.key)
        with (
            agent.open_stream(user="hang", max_tokens=70) as one_shot,
            agent.open_stream(user="hang", max_tokens=70, session="hung") as named,
            ThreadPoolExecutor(12) as pool,
        ):
            callers = [pool.submit(keep_calling, number) for number in range(12)]
            eventually(lambda: len(completed) > 150)
            server.kill()
            for caller in callers:
                caller.result()
        never.set()
        agent = install.serve().agent(install.key)

        outcomes, receipts = {}, {}
        for (session,) in install.sql("SELECT id FROM gateway_session"):
            evidence = agent.evidence(str(session))
            receipts[str(session)] = evidence.receipt
            finished = {event["call"]: event["outcome"] for event in evidence.of_type("call.finished")}
            for started in evidence.of_type("call.started"):
                marker = evidence.content(started["content"]["parameters"])["user"]
                outcomes[str(session), marker] = finished[started["call"]]
            assert evidence.receipt.complete == ("uncertain" not in finished.values())

        assert {outcomes[call] for call in completed} == {"completed"}
        assert {sent.json["user"] for sent in provider.received} <= {marker for _, marker in outcomes}
        for hung in (one_shot, named):
            session = hung.headers["x-countersign-session-id"]
            assert outcomes[session, "hang"] == "uncertain"
            assert (receipts[session].usage.output_tokens, receipts[session].usage.estimated) == (70, True)

        evidence = agent.evidence(named)
        (tmp_path / "bundle").write_bytes(evidence.raw)
        (tmp_path / "keys").write_bytes(evidence.keys)
        assert install.run("verify", "bundle", "--keys", "keys", check=False).returncode == 3


def test_a_worker_that_comes_back_late_records_a_correction_and_no_second_charge(request, tmp_path, provider):
    release = threading.Event()
    provider.will(streaming(chunk("slow"), release, ending()))
    with installed(request, tmp_path, provider, "production", COUNTERSIGN_LEASE_SECONDS="2") as install:
        server = install.serve()
        agent = server.agent(install.key)
        with agent.open_stream(max_tokens=70) as reply:
            server.process.send_signal(signal.SIGSTOP)
            eventually(lambda: install.sql("SELECT 1 FROM gateway_receipt"))
            server.process.send_signal(signal.SIGCONT)
            release.set()
            assert reply.read().endswith(b"[DONE]\n\n")
        original = agent.evidence(reply).receipt
        ((later,),) = install.sql(f"SELECT id FROM gateway_session WHERE previous_id = '{original.session}'")
        correction = agent.evidence(str(later))
    assert (original.complete, original.usage.output_tokens) == (False, 70)
    assert correction.of_type("call.corrected")[0]["usage"]["output_tokens"] == 5
    assert (correction.receipt.stop_reason, correction.receipt.usage.cost_usd_nanos) == ("correction", 0)


@pytest.mark.parametrize("mode", MODES)
def test_an_idle_session_closes_by_itself_but_not_while_a_call_runs(request, tmp_path, provider, mode):
    release = threading.Event()
    provider.will(streaming(chunk("slow"), release, ending()))
    with installed(request, tmp_path, provider, mode, COUNTERSIGN_IDLE_SECONDS="0.5") as install:
        agent = install.serve().agent(install.key)
        with agent.open_stream(session="running") as running:
            agent.chat(session="quiet")
            eventually(lambda: agent.http.get("/v1/sessions/quiet/bundle").status_code == 200)
            assert install.sql("SELECT state FROM gateway_session WHERE name = 'running'") == [("open",)]
            release.set()
            running.read()
        assert agent.evidence("quiet").receipt.stop_reason == "idle"


def test_without_its_database_the_gateway_sends_nothing_and_loses_no_charge(
    request, tmp_path, provider, postgres
):
    release = threading.Event()
    provider.will(streaming(chunk("slow"), release, ending()))
    with (
        Postgres() as database,
        installed(request, tmp_path, provider, "embedded", DATABASE_URL=database.new_database()) as install,
    ):
        server = install.serve()
        agent = server.agent(install.key)
        with agent.open_stream(session="outage") as running:
            database.stop()
            refused = [agent.chat() for _ in range(20)]
            assert {(reply.status_code, reply.headers["retry-after"]) for reply in refused} == {(503, "1")}
            assert len(provider.received) == 1
            eventually(lambda: server.http.get("/readyz").status_code == 503)
            assert server.http.get("/livez").status_code == 200
            release.set()
            body = running.read()
        assert b"journal_unavailable" in body
        assert b"[DONE]" not in body

        database.start()
        eventually(lambda: server.http.get("/readyz").status_code == 200)
        assert agent.chat(session="outage").status_code == 200
        receipt = agent.evidence("outage").receipt
    assert (receipt.model_calls, receipt.usage.output_tokens, receipt.complete) == (2, 10, True)


def test_a_reply_is_not_complete_before_its_outcome_is_committed(agent, install, provider):
    release, sent = threading.Event(), threading.Event()
    provider.will(lambda reply: (streaming(chunk("slow"), release, ending())(reply), sent.set()))
    with agent.open_stream() as reply, closing(install.connect()) as operator, ThreadPoolExecutor() as pool:
        operator.execute("BEGIN IMMEDIATE")
        release.set()
        assert sent.wait(30)
        reading, second_call = pool.submit(reply.read), pool.submit(agent.chat)
        with pytest.raises(TimeoutError):
            reading.result(timeout=0.5)
        assert len(provider.received) == 1
        operator.execute("ROLLBACK")
        assert reading.result().endswith(b"[DONE]\n\n")
        assert second_call.result().status_code == 200


def test_sigterm_turns_readiness_off_and_lets_running_calls_finish(request, tmp_path, provider):
    release = threading.Event()
    provider.will(streaming(chunk("slow"), release, ending()))
    with installed(request, tmp_path, provider, "embedded") as install:
        server = install.serve()
        agent = server.agent(install.key)
        with agent.open_stream() as running:
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: server.http.get("/readyz").json() == {"status": "draining"})
            assert agent.chat().status_code == server.http.get("/readyz").status_code == 503
            release.set()
            assert running.read().endswith(b"[DONE]\n\n")
        assert server.process.wait(30) == 0
        assert install.sql("SELECT complete FROM gateway_receipt") == [(True,)]
        assert install.sql("SELECT * FROM gateway_lease") == []


def test_a_call_that_outlasts_the_drain_gets_an_error_event(request, tmp_path, provider):
    never = threading.Event()
    provider.will(streaming(chunk("slow"), never))
    with installed(request, tmp_path, provider, "embedded", COUNTERSIGN_DRAIN_SECONDS="0") as install:
        server = install.serve()
        with server.agent(install.key).open_stream() as running:
            server.process.send_signal(signal.SIGTERM)
            assert b'"code":"draining"' in running.read()
        never.set()
        assert (server.process.wait(30), "Traceback" in server.log) == (0, False)
        assert install.sql("SELECT complete FROM gateway_receipt") == [(True,)]


def test_a_call_that_ends_while_the_database_is_read_only_for_over_a_lease_is_charged_exactly(
    request, tmp_path, provider, postgres
):
    release, url = threading.Event(), postgres.new_database()
    provider.will(streaming(chunk("slow"), release, ending()))

    def set_read_only(value):
        name = url.rsplit("/", 1)[1]
        with psycopg.connect(postgres.url(), autocommit=True) as operator:
            operator.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
            operator.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name]
            )

    settings = {"DATABASE_URL": url, "COUNTERSIGN_LEASE_SECONDS": "2"}
    with installed(request, tmp_path, provider, "production", **settings) as install:
        agent = install.serve().agent(install.key)
        with agent.open_stream() as running:
            set_read_only("on")
            release.set()
            eventually(lambda: install.sql("SELECT 1 FROM gateway_lease WHERE expires_at < now()"))
            set_read_only("off")
            running.read()
        receipt = agent.evidence(running).receipt
    assert (receipt.complete, receipt.usage.output_tokens) == (True, 5)
