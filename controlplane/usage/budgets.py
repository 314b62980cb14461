"""What is left of budgets and rates in their present period, under their caps as they now stand."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from controlplane.dashboard import formats
from controlplane.ledgers import spent_now
from gateway.ledgers import meters
from gateway.ledgers.accounts import Account, accounts_of
from gateway.ledgers.periods import period_end, period_name
from gateway.models import Alert, Ledger
from tenants import models
from tenants.policies.kinds import read_spec
from tenants.policies.limits import Budget, Rate
from tenants.policies.selection import Policy, Rules
from tenants.snapshot import Principal

KINDS = ("budget", "rate")
# With `period =`, PostgreSQL would walk the primary key, past other policies and periods.
_LEDGERS = (
    "SELECT * FROM (SELECT * FROM gateway_ledger WHERE policy_id = %s AND period <= %s"
    " AND (period, name) > (%s, %s) ORDER BY period, name LIMIT %s) AS part"
)


def amount_in_words(meter: str, amount: int) -> str:
    return formats.dollars(amount) if meter == meters.USD else meters.in_words(meter, amount)


def holder_in_words(holder: str) -> str:
    per, _, name = holder.partition(":")
    if per == "session":
        agent, _, session = name.split(":", 2)
        return f"Session {session} of {agent}"
    return f"{per.capitalize()} {name[:12] if per == 'subject' else name}" if name else "Whole tenant"


class Balance(NamedTuple):
    limit: Limit
    holder: str
    meter: str
    cap: int
    spent: int
    held: int

    @property
    def left(self) -> int:
        return max(self.cap - self.spent - self.held, 0)

    @property
    def percent(self) -> int:
        return min(100 * (self.spent + self.held) // self.cap, 100) if self.cap else 100

    @property
    def tone(self) -> str:
        return "danger" if self.percent >= 95 else "warning" if self.percent >= 80 else ""

    @property
    def words(self) -> dict[str, str]:
        amounts = {name: getattr(self, name) for name in ("spent", "held", "left")}
        if self.meter == meters.USD:
            words = {name: formats.dollars(amount) for name, amount in amounts.items()}
        else:
            words = {name: f"{meters.in_units(self.meter, amount):,}" for name, amount in amounts.items()}
        return words | {"cap": amount_in_words(self.meter, self.cap), "holder": holder_in_words(self.holder)}


class Limit:
    """One budget or rate."""

    def __init__(self, row: models.Policy, tenant: models.Tenant, now: datetime) -> None:
        spec = read_spec(row.kind, row.spec)
        assert isinstance(spec, Budget | Rate)
        self.row, self.spec, self._tenant, self._now = row, spec, tenant, now
        self._rules = Rules([Policy(row.pk, row.name, row.kind, True, (), spec)])
        self.resets_at = period_end(spec.period, now) if isinstance(spec, Budget) else None
        self.balances: list[Balance] = []
        # The last ledger that was read, if there are more.
        self.next: str | None = None

    @property
    def periods(self) -> set[str]:
        if isinstance(self.spec, Budget):
            return {period_name(self.spec.period, self._now)}
        # Calls at once have none.
        return {f"{self.spec.window_seconds}s", ""}

    def read_holder(self, name: str) -> None:
        """One holder's balances, whether or not it has called yet."""
        self._show(self._holder_named(name), None)

    def balance_of(self, ledger: Ledger) -> Balance | None:
        """None for a ledger of an earlier period, or one that the policy no longer counts."""
        for account in self._accounts(ledger.holder):
            if self._ledger_name(account) == ledger.name:
                return self._balance(account, ledger)
        return None

    def take(self, ledgers: Sequence[Ledger], size: int, *, is_first: bool) -> None:
        if self.spec.per == "tenant" and is_first and len(ledgers) <= size:
            self._show("tenant", ledgers)
            return
        self.balances = [balance for ledger in ledgers[:size] if (balance := self.balance_of(ledger))]
        self.next = ledgers[size - 1].name if len(ledgers) > size else None

    def _show(self, holder: str, ledgers: Sequence[Ledger] | None) -> None:
        accounts = {self._ledger_name(account): account for account in self._accounts(holder)}
        stored = Ledger.of(self._tenant).filter(name__in=accounts) if ledgers is None else ledgers
        by_name = {ledger.name: ledger for ledger in stored}
        self.balances = [self._balance(account, by_name.get(name)) for name, account in accounts.items()]

    def _balance(self, account: Account, ledger: Ledger | None) -> Balance:
        spent, held = (spent_now(ledger), ledger.held) if ledger else (0, 0)
        return Balance(self, account.holder, account.meter, account.cap_at(self._now), spent, held)

    def _ledger_name(self, account: Account) -> str:
        return account.key + period_name(account.period, self._now)

    def _holder_named(self, name: str) -> str:
        if self.spec.per == "subject":
            name = models.subject_key(self._tenant.journal_key(), name)
        return f"{self.spec.per}:{name}"

    def _accounts(self, holder: str) -> Sequence[Account]:
        """Those of a caller whom this holder stands for."""
        per, _, name = holder.partition(":")
        agent, subject_key, session = name.split(":", 2) if per == "session" else (name, name, None)
        subject = self._adjusted_subjects.get(subject_key, "\0") if per == "subject" else "\0"
        principal = Principal(0, agent, subject, subject_key, None, frozenset(), team=name)
        return accounts_of(self._rules, principal, session).all

    @cached_property
    def _adjusted_subjects(self) -> dict[str, str]:
        """Overrides and top-ups name a subject, and ledgers hold only its digest."""
        adjustments = (*self.spec.overrides, *self.spec.top_ups) if isinstance(self.spec, Budget) else ()
        key = self._tenant.journal_key()
        return {models.subject_key(key, each.holder): each.holder for each in adjustments if each.holder}


def read_ledgers(limits: Sequence[Limit], size: int, after: str = "") -> None:
    """Give each limit its first `size` balances, in one query."""
    parts = [(limit.row.pk, period, period, after, size + 1) for limit in limits for period in limit.periods]
    found: dict[int, list[Ledger]] = defaultdict(list)
    if parts:
        # In the database's order of names, which the next page's query goes by.
        statement = " UNION ALL ".join([_LEDGERS] * len(parts)) + " ORDER BY name"
        for ledger in Ledger.unscoped.raw(statement, [value for part in parts for value in part]):
            found[ledger.policy_id].append(ledger)
    for limit in limits:
        limit.take(found[limit.row.pk], size, is_first=not after)


def recent_alerts(tenant: models.Tenant, count: int) -> list[Alert]:
    return list(Alert.of(tenant).order_by("-id").prefetch_related("ledger__policy")[:count])


def fullest(tenant: models.Tenant, now: datetime, count: int) -> list[Balance]:
    """Holders can be millions, so this looks at each budget's first few, and at those that raised alerts."""
    alerted = [alert.ledger for alert in recent_alerts(tenant, 30) if alert.ledger.policy.retired_at is None]
    first = list(models.Policy.active(tenant).filter(kind="budget").order_by("name")[:30])
    limits = {row.pk: Limit(row, tenant, now) for row in {*first, *(ledger.policy for ledger in alerted)}}
    read_ledgers([limits[row.pk] for row in first], 20)
    balances = {balance for limit in limits.values() for balance in limit.balances}
    balances.update(filter(None, (limits[ledger.policy_id].balance_of(ledger) for ledger in alerted)))
    return sorted(balances, key=lambda each: (-each.percent, each.limit.row.name, each.holder, each.meter))[
        :count
    ]
