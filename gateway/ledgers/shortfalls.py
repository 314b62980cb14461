"""Why a ledger cannot take a call, in words that tell the caller what to do."""

from datetime import datetime
from enum import IntEnum
from math import inf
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
    # The call is larger than the whole cap.
    SIZE = 2
    SPENT = 3
    RATE = 4
    HELD = 5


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
        ledger = self.ledger
        if not ledger.window:
            return 1
        # Running calls may use all that they hold. If that alone is too much, they may also end at any time.
        room = ledger.cap - self.amount
        return ledger.window.seconds_until_at_most(room - ledger.held if ledger.held <= room else room)

    def rank(self, now: datetime) -> tuple[Lack, float]:
        """Lowest for the one that keeps the call out longest."""
        if self.lack is not Lack.SPENT:
            return self.lack, -self.retry_after
        end = period_end(self.account.period, now)
        return self.lack, -end.timestamp() if end else -inf

    def _explain(self, now: datetime) -> tuple[Code, str]:
        account, ledger = self.account, self.ledger
        allows = f"allows {meters.in_words(account.meter, ledger.cap)}{self._scope()}"
        if self.lack is Lack.PRICE:
            return Code.PRICE_UNKNOWN, (
                "caps dollars, and this model has no known price. Ask an admin to give the model a price."
            )
        if self.lack is Lack.HELD:
            return Code.BUDGET_HELD, f"{allows}, and running calls hold what is left. Try again shortly."
        if self.lack is Lack.SIZE:
            code = Code.BUDGET_EXCEEDED if account.is_budget else Code.POLICY_DENIED
            ask = "Send a smaller one, or ask" if ledger.cap else "Ask"
            return code, f"{allows}, and this call alone needs more. {ask} an admin to raise it."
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
