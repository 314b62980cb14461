"""Which ledgers a caller's calls go on, and their caps. No I/O."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import msgspec

from gateway.ledgers import meters
from gateway.policy.findings import Findings
from tenants.policies.limits import Adjustment, Budget, Rate
from tenants.policies.selection import Policy, Rules
from tenants.snapshot import Principal

DEFAULT_ALERTS = (80, 100)
MODEL_METERS = (meters.USD, meters.TOKENS, meters.TURNS, meters.REQUESTS, meters.CONCURRENT)
_REMEMBERED_CALLERS = 4096


class Account(msgspec.Struct, frozen=True, gc=False):
    """One holder's share of one meter of a policy. It has a ledger for each period."""

    policy: Policy[Budget | Rate]
    meter: str
    holder: str
    # Its ledgers' names begin with this. Empty for a one-shot session's, which is never stored.
    key: str
    # A budget's period, a rate's window such as "60s", or "" for calls at once.
    period: str
    is_budget: bool
    cap: int
    top_ups: tuple[tuple[datetime, int], ...] = ()
    # Percentages, a byte each.
    alert_at: bytes = b""

    @property
    def pays_for_output(self) -> bool:
        return self.is_budget and self.meter in (meters.USD, meters.TOKENS)

    def cap_at(self, now: datetime) -> int:
        if not self.top_ups:
            return self.cap
        return self.cap + sum(amount for expiry, amount in self.top_ups if now < expiry)


class Accounts(NamedTuple):
    all: tuple[Account, ...]
    for_models: tuple[Account, ...]
    # Policies that count by subject or team, where the caller has none.
    unattributed: tuple[Policy[Budget | Rate], ...]

    def require_holders(self, findings: Findings) -> None:
        for policy in self.unattributed:
            per = policy.spec.per
            findings.refuse(policy, f"counts by {per}, and this credential has no {per}. Use one that has.")


def accounts_of(rules: Rules, principal: Principal, session: str | None) -> Accounts:
    return rules.compiled(_Limits).accounts(principal, session)


class _Limits:
    def __init__(self, rules: Rules) -> None:
        self._policies: list[Policy[Budget | Rate]] = [*rules.of(Budget), *rules.of(Rate)]
        self._counts_sessions = any(policy.spec.per == "session" for policy in self._policies)
        self._remembered = lru_cache(_REMEMBERED_CALLERS)(self._build)

    def accounts(self, principal: Principal, session: str | None) -> Accounts:
        if not self._policies:
            return _NONE
        session = session if self._counts_sessions else None
        return self._remembered(
            principal.agent, principal.team, principal.subject, principal.subject_key, session
        )

    def _build(self, agent: str, team: str, subject: str, subject_key: str, session: str | None) -> Accounts:
        # What a ledger calls each holder, and what an override does.
        holders = {
            "tenant": ("tenant", ""),
            "team": (f"team:{team}", team),
            "agent": (f"agent:{agent}", agent),
            "subject": (f"subject:{subject_key}", subject),
            "session": (f"session:{agent}:{subject_key}:{session}" if session else "", session or ""),
        }
        accounts: list[Account] = []
        unattributed = []
        for policy in self._policies:
            spec = policy.spec
            holder, name = holders[spec.per]
            if spec.per in ("team", "subject") and not name:
                unattributed.append(policy)
            elif isinstance(spec, Budget):
                accounts += _budget_accounts(policy, spec, holder, name)
            elif holder:
                accounts += _rate_accounts(policy, spec, holder)
        for_models = tuple(account for account in accounts if account.meter in MODEL_METERS)
        return Accounts(tuple(accounts), for_models, tuple(unattributed))


_NONE = Accounts((), (), ())


def _budget_accounts(
    policy: Policy[Budget | Rate], spec: Budget, holder: str, name: str
) -> Iterator[Account]:
    caps = _caps(spec)
    for override in spec.overrides:
        if override.holder == name:
            caps |= _caps(override)
    top_ups = [(each.expires_at, _caps(each)) for each in spec.top_ups if each.holder in (None, name)]
    default_alerts = () if spec.per == "session" else DEFAULT_ALERTS
    alert_at = bytes(sorted(set(default_alerts if spec.alert_at is None else spec.alert_at)))
    for meter, cap in caps.items():
        added = tuple((expiry, amounts[meter]) for expiry, amounts in top_ups if meter in amounts)
        key = holder and _key(policy, meter, holder)
        yield Account(policy, meter, holder, key, spec.period, True, cap, added, alert_at)


def _rate_accounts(policy: Policy[Budget | Rate], spec: Rate, holder: str) -> Iterator[Account]:
    window = f"{spec.window_seconds}s"
    for meter, cap, period in (
        (meters.REQUESTS, spec.max_requests, window),
        (meters.TOKENS, spec.max_tokens, window),
        (meters.CONCURRENT, spec.max_concurrent, ""),
    ):
        if cap:
            yield Account(policy, meter, holder, _key(policy, meter, holder), period, False, cap)


def _key(policy: Policy[Budget | Rate], meter: str, holder: str) -> str:
    # With the id, so that a new policy under an old name starts at zero.
    return f"{policy.name}#{policy.id}/{meter}/{holder}/"


def _caps(caps: Budget | Adjustment) -> dict[str, int]:
    units: dict[str, Decimal | int | None] = {
        meters.USD: caps.max_usd,
        meters.TOKENS: caps.max_tokens,
        meters.TURNS: caps.max_turns,
        meters.TOOL_CALLS: caps.max_tool_calls,
    }
    for pattern, count in caps.max_calls_per_tool.items():
        units[meters.TOOL + pattern] = count
    for name, payout in caps.payouts.items():
        units[meters.PAYOUT + name] = payout if isinstance(payout, Decimal) else payout.max
    return {meter: meters.from_units(meter, cap) for meter, cap in units.items() if cap is not None}
