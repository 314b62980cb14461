"""A cap holds against the provider's own bill: under load, across workers and through faults."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.end_to_end.conftest import installed
from tests.end_to_end.limits.crowd import (
    CALL_NANOS,
    MIXED_LIMITS,
    PROMPT,
    BillingProvider,
    call_until_refused,
    nanos,
    prompt_tokens,
)
from tests.support.processes import eventually
from tests.support.provider import chunk, streaming
from tests.support.server import HELLO, standard_config
from tests.support.services import Redis

CAP_NANOS = 150 * CALL_NANOS
CAP = {"name": "cap", "kind": "budget", "per": "agent", "max_usd": CAP_NANOS / 1e9}


@contextmanager
def serving(request, folder, provider, mode, *policies, **environment):
    """An install with its servers: one embedded, or two on PostgreSQL."""
    with installed(request, folder, provider, mode, **environment) as install:
        install.apply(standard_config(provider.url) | {"policies": list(policies)})
        install.servers = [install.serve() for _ in range(1 if mode == "embedded" else 2)]
        install.urls = [f"{server.origin}/t/acme/v1/chat/completions" for server in install.servers]
        yield install


def settled_ledger(install):
    """The dollar ledger once idle, which must be what all receipts add up to."""
    eventually(lambda: not install.sql("SELECT 1 FROM gateway_opencall WHERE lease_id IS NOT NULL"), 60)
    agent = install.servers[-1].agent(install.key)
    sessions = install.sql("SELECT id FROM gateway_session WHERE state = 'open' AND model_calls > 0")
    for (session,) in sessions:
        agent.close(session).raise_for_status()
    receipts = [
        json.loads(bytes(payload)) for (payload,) in install.sql("SELECT payload FROM gateway_receipt")
    ]
    ((spent, held),) = install.sql("SELECT spent, held FROM gateway_ledger WHERE meter = 'usd'")
    assert (spent, held) == (sum(receipt["usage"]["cost_usd_nanos"] for receipt in receipts), 0)
    return spent


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("mode", "loses_redis"), [("embedded", False), ("production", True), slow("production", False)]
)
def test_200_callers_use_nearly_all_of_a_cap_and_never_more(request, tmp_path, provider, mode, loses_redis):
    bill = provider.default = BillingProvider()
    with ExitStack() as stack, ExitStack() as redis:
        environment = {}
        if loses_redis:
            request.getfixturevalue("redis_server")  # skips if there is none
            environment["REDIS_URL"] = redis.enter_context(Redis()).url()
        install = stack.enter_context(serving(request, tmp_path, provider, mode, CAP, **environment))
        with ThreadPoolExecutor(1) as pool:
            crowd = pool.submit(call_until_refused, install.urls, install.key)
            eventually(lambda: bill.billed > CAP_NANOS / 10, 60)
            redis.close()
        replies = crowd.result()
        print(f"billed {bill.billed / CAP_NANOS:.2%} of the cap", dict(replies))
        assert replies.keys() <= {"ok", "budget_held", "budget_exceeded"}
        assert 0.9 * CAP_NANOS <= bill.billed <= CAP_NANOS
        assert settled_ledger(install) == bill.billed


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["embedded", "production"])
@pytest.mark.parametrize(
    ("prompt", "output", "limits"),
    [(HELLO, 5, [None]), (HELLO, 5, [5]), (PROMPT, 60, [None]), (PROMPT * 40, 20, MIXED_LIMITS)],
    ids=["tiny with no limit", "tiny", "no limit", "long prompts"],
)
def test_a_cap_of_100_calls_is_used_and_kept_whatever_their_size(
    request, tmp_path, provider, mode, prompt, output, limits
):
    bill = provider.default = BillingProvider(output)
    cap = 100 * nanos(prompt_tokens(prompt), output)
    with serving(request, tmp_path, provider, mode, CAP | {"max_usd": cap / 1e9}) as install:
        replies = call_until_refused(install.urls, install.key, prompt=prompt, limits=limits)
        print(f"billed {bill.billed / cap:.2%} of the cap", dict(replies))
        assert 0.9 * cap <= settled_ledger(install) == bill.billed <= cap


@pytest.mark.parametrize("mode", ["embedded", slow("production")])
def test_the_cap_holds_when_a_third_of_the_clients_leave_mid_stream(request, tmp_path, provider, mode):
    bill = provider.default = BillingProvider(overshoot=25)
    with serving(request, tmp_path, provider, mode, CAP) as install:
        replies = call_until_refused(install.urls, install.key, leaving_share=1 / 3)
        spent = settled_ledger(install)
        eventually(lambda: not bill.running)
        print(
            f"billed {bill.billed / CAP_NANOS:.2%} of the cap, charged {spent / CAP_NANOS:.2%}", dict(replies)
        )
        assert (
            install.sql("""SELECT count(*) FROM gateway_event WHERE text LIKE '%"cancelled"%'""")[0][0] > 10
        )
        assert bill.billed <= spent <= CAP_NANOS


def test_a_store_that_times_out_now_and_then_leaves_no_phantom_spend(request, tmp_path, provider):
    bill = provider.default = BillingProvider()
    with serving(request, tmp_path, provider, "production", CAP) as install, ThreadPoolExecutor(1) as pool:
        crowd = pool.submit(call_until_refused, install.urls, install.key, callers=20)
        with closing(install.connect()) as operator:
            for share in (0.1, 0.3, 0.5, 0.7):
                eventually(lambda share=share: bill.billed > CAP_NANOS * share, 60)
                with operator.transaction():
                    operator.execute("LOCK TABLE gateway_ledger")
                    operator.execute("SELECT pg_sleep(0.9)")
                operator.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                    " WHERE datname = current_database() AND pid <> pg_backend_pid()"
                )
        crowd.result()
        assert settled_ledger(install) == bill.billed <= CAP_NANOS


def test_two_workers_share_one_rate_and_a_killed_workers_holds_become_charges(request, tmp_path, provider):
    rate = {"name": "pace", "kind": "rate", "max_requests": 10, "max_concurrent": 50, "window_seconds": 3600}
    with serving(
        request, tmp_path, provider, "production", CAP, rate, COUNTERSIGN_LEASE_SECONDS="2"
    ) as install:
        agents = [server.agent(install.key) for server in install.servers]
        provider.will(streaming(chunk("partial"), threading.Event()))
        with agents[0].open_stream(max_tokens=70) as hung:
            with ThreadPoolExecutor(30) as pool:
                replies = list(pool.map(lambda turn: agents[turn % 2].chat(max_tokens=5), range(30)))
            install.servers[0].kill()
        assert sorted(reply.status_code for reply in replies) == [200] * 9 + [429] * 21
        uncertain = agents[1].evidence(hung).receipt.usage
        assert settled_ledger(install) == 9 * 74_000 + uncertain.cost_usd_nanos
        assert (uncertain.output_tokens, install.sql("SELECT sum(held) FROM gateway_ledger")) == (70, [(0,)])
