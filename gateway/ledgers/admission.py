"""Puts a call's demand on its ledgers, inside the journal's transaction."""

from msgspec.structs import replace

from gateway.ledgers import meters
from gateway.ledgers.accounts import Account
from gateway.ledgers.book import Book, Entry, Holds, Ledger
from gateway.ledgers.demands import Demand, ModelDemand
from gateway.ledgers.shortfalls import Lack, Shortfall
from gateway.receipts.events import Action, Amounts, Finding
from gateway.receipts.receipt import Totals
from gateway.refusals import Refusal


class Admission:
    """Whether a call fits. Nothing moves until `take` or `refuse`."""

    __slots__ = ("_book", "_entries", "grant", "obstacle")

    def __init__(self, book: Book, tenant_id: int, demand: Demand, earlier: Totals | None = None) -> None:
        self._book = book
        self._entries = book.entries(tenant_id, demand.accounts)
        if earlier:
            self._entries = [_after(earlier, *entry) for entry in self._entries]
        self.grant = demand.assess(self._entries)
        self.obstacle: Shortfall | None = None
        if self.grant.shortfalls:
            enforced = [each for each in self.grant.shortfalls if each.account.policy.enforces]
            self.obstacle = min(enforced, key=lambda each: each.rank(book.now), default=None)

    def findings(self) -> list[Finding]:
        if not (self.grant.shortfalls or self.grant.lowered):
            return []
        found = [
            shortfall.finding(self._book.now)
            for shortfall in self.grant.shortfalls
            # An enforced budget would have had this call wait, which is not yet a refusal.
            if shortfall is self.obstacle
            or not (shortfall.account.policy.enforces or shortfall.lack is Lack.HELD)
        ]
        if self.grant.lowered and not self.obstacle:
            limit, account = self.grant.lowered
            reason = f"is near its cap, so the output is limited to {limit:,} tokens."
            found.append(Finding(account.policy.name, account.policy.kind, Action.LIMITED, reason))
        return found

    def refuse(self) -> Refusal:
        assert self.obstacle
        for _, ledger, lack, _ in self.grant.shortfalls:
            # One outsize call must not use up the alert that says a budget is spent.
            ledger.has_refused |= lack is Lack.SPENT and 2 * ledger.spent >= ledger.cap
        return self.obstacle.refusal(self._book.now)

    def take(self, *, is_over: bool = False) -> tuple[Amounts, Amounts]:
        """Move the ledgers, and return what is held and what is charged at once."""
        holds, charges = {}, {}
        for (_, ledger), amount in zip(self._entries, self.grant.amounts, strict=True):
            if not ledger.name:
                continue
            # A request counts from when it was made, however long it runs.
            if not is_over and ledger.meter != meters.REQUESTS:
                ledger.held += amount
                holds[ledger.name] = amount
            elif amount:
                ledger.charge(amount)
                charges[ledger.name] = amount
        return holds, charges


def raise_holds(
    book: Book, tenant_id: int, demand: ModelDemand, holds: Holds, earlier: Totals, seen: int
) -> Holds | Refusal:
    """Hold more for a stream that has produced `seen` tokens: twice that, or what its budgets have left."""
    output, entries = 2 * seen, []
    for account in demand.accounts:
        if not account.pays_for_output:
            continue
        if not account.key:
            _, ledger = _after(earlier, account, book.ledger(tenant_id, account))
        # The ledger of the period that admitted the call.
        elif found := next(
            (book.named(name) for name in holds.amounts if name.startswith(account.key)), None
        ):
            ledger = found
            entries.append((account, ledger))
        else:
            continue
        if account.policy.enforces:
            left, others = ledger.cap - ledger.spent, ledger.held - holds.amounts.get(ledger.name, 0)
            output = min(output, demand.affordable(account.meter, left - others))
            if output <= seen:
                is_spent = demand.affordable(account.meter, left) <= seen
                ledger.has_refused |= is_spent
                return Shortfall(account, ledger, Lack.SPENT if is_spent else Lack.HELD).refusal(book.now)
    raised = Holds(usage := demand.usage(output), dict(holds.amounts))
    for (_, ledger), amount in zip(entries, demand.amounts(entries, usage), strict=True):
        ledger.held += amount - holds.amounts[ledger.name]
        raised.amounts[ledger.name] = amount
    return raised


def _after(earlier: Totals, account: Account, ledger: Ledger) -> Entry:
    """A one-shot session has no stored ledger. All that it has spent is in its own totals."""
    if ledger.name:
        return account, ledger
    spent = {meters.USD: earlier.cost_usd_nanos, meters.TOKENS: meters.tokens_in(earlier)}
    return account, replace(ledger, spent=spent.get(ledger.meter, 0))
