"""Windows, periods and output limits, as pure functions."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.ledgers.accounts import Account
from gateway.ledgers.book import Ledger
from gateway.ledgers.demands import ModelDemand
from gateway.ledgers.periods import period_end, period_name
from gateway.ledgers.shortfalls import Lack
from gateway.ledgers.windows import Window
from gateway.receipts.events import Rates
from tenants.policies.limits import Budget
from tenants.policies.selection import Policy

POLICY = Policy(1, "cap", "budget", True, (), Budget(max_tokens=1))


def assess(meter, cap, spent=0, held=0, *, limit=None, input_tokens=100, choices=1, rates=None):
    account = Account(POLICY, meter, "tenant", "key/", "total", True, cap)
    ledger = Ledger("key/total", 1, 1, meter, "tenant", "total", spent, held, cap)
    return ModelDemand([account], input_tokens, limit, choices, rates).assess([(account, ledger)])


@given(st.integers(1, 3600), st.integers(1, 5), st.lists(st.floats(0, 0.7), max_size=80))
def test_no_stretch_of_a_windows_length_passes_the_cap_and_retry_after_is_true(seconds, cap, gaps):
    stored, now, admitted = b"", 1.7e9, []
    for gap in gaps:
        now += gap * seconds
        window = Window(stored, seconds, now)
        if window.used < cap:
            window.add(1)
            admitted.append(now)
            assert sum(time > now - seconds for time in admitted) <= cap
        else:
            assert sum(time >= now - seconds * 61 / 60 - 1e-3 for time in admitted) >= cap
            assert Window(stored, seconds, now + window.seconds_until_at_most(cap - 1) + 1e-3).used < cap
        stored = window.stored()


@given(
    st.sampled_from(["hour", "day", "week", "month"]),
    st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
)
def test_a_period_keeps_its_name_exactly_until_its_end(period, now):
    end = period_end(period, now)
    assert period_name(period, end - timedelta(microseconds=1)) == period_name(period, now)
    assert period_name(period, end) != period_name(period, now)


@given(
    amounts=st.lists(st.integers(0, 10**10), min_size=3, max_size=3),
    limit=st.none() | st.integers(1, 200_000),
    input_tokens=st.integers(0, 50_000),
    choices=st.integers(1, 8),
    prices=st.lists(st.integers(0, 10**11), min_size=2, max_size=2),
)
def test_a_granted_hold_fits_and_covers_the_limit_that_is_sent(amounts, limit, input_tokens, choices, prices):
    spent, held, free = amounts
    rates = Rates(prices[0], 0, 0, prices[1], "route")
    grant = assess(
        "usd", sum(amounts), spent, held, limit=limit, input_tokens=input_tokens, choices=choices, rates=rates
    )
    if grant.shortfalls:
        assert held or grant.shortfalls[0].lack in (Lack.SPENT, Lack.SIZE)
        return
    sent = grant.lowered[0] if grant.lowered else limit or 32_768
    assert 1 <= sent <= (limit or sent)
    worst = (input_tokens * rates.input + sent * choices * rates.output + 500_000) // 10**6
    assert grant.amounts == [worst]
    assert worst <= free


@pytest.mark.parametrize(
    ("spent", "held", "limit", "expected"),
    [
        (0, 0, None, "untouched"),
        (0, 0, 128_000, "untouched"),
        (899_900, 0, 128_000, 50_000),
        (959_900, 0, None, 8192),
        (998_900, 0, 1000, "untouched"),
        (998_900, 0, None, 500),
        (999_600, 0, None, 256),
        (999_700, 0, None, Lack.SPENT),
        (999_700, 0, 200, "untouched"),
        (0, 700_000, 128_000, 44_974),
        (0, 994_900, 128_000, 4096),
        (983_900, 14_000, 128_000, 1000),
        (983_900, 15_100, 128_000, Lack.HELD),
        (0, 996_900, 128_000, Lack.HELD),
        (0, 999_700, 500, Lack.HELD),
    ],
)
def test_the_output_limit_near_a_cap_of_a_million_tokens(spent, held, limit, expected):
    grant = assess("tokens", 1_000_000, spent, held, limit=limit)
    if isinstance(expected, Lack):
        assert [shortfall.lack for shortfall in grant.shortfalls] == [expected]
    else:
        assert not grant.shortfalls
        assert (grant.lowered[0] if grant.lowered else "untouched") == expected
