"""Why a ledger cannot take a call, in words that tell the caller what to do."""

from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from gateway.ledgers import meters
from gateway.ledgers.accounts import Account
from gateway.ledgers.book import Ledger
from gateway.ledgers.periods import period_end
from gateway.policy.findings import refusal_by
from gateway.receipts.events import Action, Finding
from gateway.refusals import Code, Refusal


class Lack(IntEnum):
    """The lasting ones first: those are what a caller is told."""

    PRICE = 1
    SPENT = 2
    RATE = 3
    HELD = 4


class Shortfall(NamedTuple):
    account: Account
    ledger: Ledger
    lack: Lack
    amount: int = 0

    def finding(self, now: datetime) -> Finding:
        policy = self.account.policy
        return Finding(policy.name, policy.kind, Action.REFUSED.of(policy.enforces), self._explain(now)[1])

    def refusal(self, now: datetime) -> Refusal:
        code, reason = self._explain(now)
        refusal = refusal_by(self.account.policy.name, reason, code)
        refusal.retry_after = self.retry_after
        return refusal

    @property
    def retry_after(self) -> int:
        window = self.ledger.window
        return window.seconds_until_at_most(self.ledger.cap - self.amount) if window else 1

    def _explain(self, now: datetime) -> tuple[Code, str]:
        account, ledger = self.account, self.ledger
        allows = f"allows {meters.in_words(account.meter, ledger.cap)}{self._scope()}"
        if self.lack is Lack.PRICE:
            return Code.PRICE_UNKNOWN, (
                "caps dollars, and this model has no known price. Ask an admin to give the model a price."
            )
        if self.lack is Lack.HELD:
            return Code.BUDGET_HELD, f"{allows}, and running calls hold what is left. Try again shortly."
        if self.lack is Lack.RATE and self.amount > ledger.cap:
            return Code.POLICY_DENIED, f"{allows}, and this request alone is larger. Send a smaller one."
        if self.lack is Lack.RATE:
            return Code.RATE_LIMITED, f"{allows}. Try again in {self.retry_after} s."
        left = ledger.cap - ledger.spent
        state = "that is spent"
        if left > 0:
            state = f"what is left, {meters.in_words(account.meter, left)}, does not cover this call"
        end = period_end(account.period, now) if account.key else None
        wait = f"Wait until it resets at {end:%Y-%m-%dT%H:%M:%SZ}, or ask" if end else "Ask"
        return Code.BUDGET_EXCEEDED, f"{allows}, and {state}. {wait} an admin to raise it."

    def _scope(self) -> str:
        account, period = self.account, self.account.period
        if self.ledger.window:
            period = f" in {period.removesuffix('s')} s"
        elif period:
            period = " in all" if period == "total" else f" each {period}"
        return f"{period} for this {account.policy.spec.per}"
