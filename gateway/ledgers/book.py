"""The ledgers that one transaction reads and writes. The journal holds their tenants' locks."""

import logging
from collections.abc import Container, Iterable, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import astuple

from gateway import metrics
from gateway.feed.items import BudgetAlerted
from gateway.journal.sql import MAX_BIGINT, Row, Sql
from gateway.ledgers import meters
from gateway.ledgers.accounts import Account
from gateway.ledgers.periods import period_name
from gateway.ledgers.windows import Window, window_of
from gateway.receipts.events import Amounts, CallFinished, Usage

logger = logging.getLogger(__name__)


class Ledger(msgspec.Struct, gc=False):
    name: str
    tenant_id: int
    policy_id: int
    meter: str
    holder: str
    period: str
    spent: int = 0
    held: int = 0
    cap: int = 0
    recent: bytes = b""
    alert_at: bytes = b""
    # Not stored.
    window: Window | None = None
    has_refused: bool = False

    @property
    def used(self) -> int:
        """What counts against the cap now, besides holds."""
        return self.window.used if self.window else self.spent

    @property
    def free(self) -> int:
        return self.cap - self.held - self.used

    def charge(self, amount: int) -> None:
        self.spent += amount
        if self.window:
            self.window.add(amount)


_COLUMNS = Ledger.__struct_fields__[:-2]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM gateway_ledger WHERE name IN ({{}})"
_UPSERT = (
    f"INSERT INTO gateway_ledger ({', '.join(_COLUMNS)}) VALUES {{}} ON CONFLICT (name) DO UPDATE SET "
    + (", ".join(f"{name} = excluded.{name}" for name in _COLUMNS[_COLUMNS.index("spent") :]))
)


Entry = tuple[Account, Ledger]


class Holds(msgspec.Struct, array_like=True, gc=False):
    """What one attempt has set aside. It is kept with its open call, so that anyone can settle it."""

    # None for a tool call.
    usage: Usage | None
    amounts: Amounts


encode_holds = msgspec.msgpack.Encoder().encode
decode_holds = msgspec.msgpack.Decoder(Holds).decode


class _PeriodNames(dict[str, str]):
    def __init__(self, now: datetime) -> None:
        self._now = now

    def __missing__(self, period: str) -> str:
        return self.setdefault(period, period_name(period, self._now))


class Book:
    def __init__(
        self, sql: Sql, now: datetime, accounts: Iterable[Sequence[Account]], held: Iterable[str]
    ) -> None:
        """Read the present ledgers of `accounts`, and those named in `held`."""
        self.now = now
        self._periods = periods = _PeriodNames(now)
        names = {
            account.key + periods[account.period] for each in accounts for account in each if account.key
        }
        names.update(held)
        self._stored = {row[0]: row for row in sql.select_each(_SELECT, names)}
        self._ledgers = {name: self._with_window(Ledger(*row)) for name, row in self._stored.items()}
        self.alerts: list[BudgetAlerted] = []
        self._last: tuple[Sequence[Account], list[Entry]] = (), []

    def entries(self, tenant_id: int, accounts: Sequence[Account]) -> list[Entry]:
        """Each account with its ledger. Under load, call after call brings the very same accounts."""
        if accounts is not self._last[0]:
            self._last = accounts, [(account, self.ledger(tenant_id, account)) for account in accounts]
        return self._last[1]

    def ledger(self, tenant_id: int, account: Account) -> Ledger:
        """An account's ledger for the present period, with the cap that now applies."""
        period = self._periods[account.period]
        name = account.key and account.key + period
        ledger = self._ledgers.get(name)
        if ledger is None:
            ledger = Ledger(name, tenant_id, account.policy.id, account.meter, account.holder, period)
            if name:
                self._ledgers[name] = self._with_window(ledger)
        ledger.cap, ledger.alert_at = account.cap_at(self.now), account.alert_at
        return ledger

    def named(self, name: str) -> Ledger | None:
        return self._ledgers.get(name)

    def settle(self, holds: Holds, event: CallFinished) -> Amounts | None:
        """Turn an attempt's holds into what it really used, and return those charges."""
        usage, charges = event.usage, {}
        for name, held in holds.amounts.items():
            if (ledger := self._ledgers.get(name)) is None:
                continue
            ledger.held -= held
            if ledger.meter == meters.USD:
                amount = usage.cost_usd_nanos if usage else 0
            elif ledger.meter == meters.TOKENS:
                amount = meters.tokens_in(usage) if usage else 0
            else:
                amount = held if ledger.meter != meters.CONCURRENT and event.may_have_run else 0
            if amount:
                ledger.charge(amount)
                charges[name] = amount
        return charges or None

    def write(self, sql: Sql, stamp: str, skipped_tenants: Container[int]) -> None:
        rows, alerts = [], []
        for name, ledger in self._ledgers.items():
            if ledger.tenant_id in skipped_tenants:
                continue
            if ledger.window:
                ledger.recent = ledger.window.stored()
            ledger.spent, ledger.cap = min(ledger.spent, MAX_BIGINT), min(ledger.cap, MAX_BIGINT)
            row, stored = astuple(ledger)[:-2], self._stored.get(name)
            if row != stored:
                rows.append(row)
            alerts += [
                (ledger.tenant_id, name, stamp, percent, ledger.spent, ledger.cap)
                for percent in _thresholds_reached(ledger, stored)
            ]
        sql.insert(_UPSERT, rows)
        for alert in alerts:
            new = sql.select(
                "INSERT INTO gateway_alert (tenant_id, ledger_id, time, percent, spent, cap)"
                " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
                " RETURNING tenant_id, ledger_id, percent, spent, cap",
                alert,
            )
            self.alerts += [BudgetAlerted(*row) for row in new]

    def report(self) -> None:
        for alert in self.alerts:
            metrics.BUDGET_ALERTS.inc()
            logger.warning("The budget %s has reached %d%% of its cap.", alert.ledger, alert.percent)

    def _with_window(self, ledger: Ledger) -> Ledger:
        ledger.window = window_of(ledger.period, ledger.recent, self.now.timestamp())
        return ledger


def _thresholds_reached(ledger: Ledger, stored: Row | None) -> list[int]:
    """Holds keep spending just under a cap, so a refusal also counts as reaching 100%."""
    reached = [percent for percent in ledger.alert_at if ledger.spent * 100 >= percent * ledger.cap]
    if reached and stored and (before := Ledger(*stored)).cap == ledger.cap:
        known = [percent for percent in before.alert_at if before.spent * 100 >= percent * before.cap]
        reached = [percent for percent in reached if percent not in known]
    return [*reached, 100] if ledger.has_refused and 100 in ledger.alert_at else reached
