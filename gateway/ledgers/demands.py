"""What a call asks of its ledgers, and how much of it they grant. docs/budgets.md gives the rules. No I/O."""

from collections.abc import Sequence

import msgspec

from gateway.ledgers import meters
from gateway.ledgers.accounts import Account
from gateway.ledgers.book import Entry, Ledger
from gateway.ledgers.shortfalls import Lack, Shortfall
from gateway.llm import pricing
from gateway.llm.estimates import DEFAULT_OUTPUT_HOLD
from gateway.llm.view import Tokens
from gateway.receipts.events import Rates, Usage

# All in output tokens. A budget holds this for a request that sets no limit.
UNLIMITED_OUTPUT = 32_768
# Providers refuse a limit above the model's own, so one that the caller did not set stays modest.
LARGEST_SET_LIMIT = 8192
# Other calls' holds never push a limit below this, or below this part of what is unspent if that is less.
# The call waits for them instead.
COMFORTABLE_OUTPUT, COMFORTABLE_PART = 4096, 16
# The floor is a fiftieth of what the whole cap buys, within these bounds, so that a small cap is usable too.
LOWEST_FLOOR, HIGHEST_FLOOR = 16, 256
_NO_BOUND = 10**18


class Grant(msgspec.Struct, gc=False):
    # What each entry takes, in order.
    amounts: list[int]
    # Policies that the call does not fit. It goes ahead only if they all just observe.
    shortfalls: Sequence[Shortfall]
    usage: Usage | None = None
    # The output limit to send in place of the caller's, and the account that made it necessary.
    lowered: tuple[int, Account] | None = None


class ToolDemand(msgspec.Struct, frozen=True):
    accounts: Sequence[Account]
    amounts: list[int]

    def assess(self, entries: Sequence[Entry]) -> Grant:
        return Grant(self.amounts, _shortfalls(entries, self.amounts))


class ModelDemand(msgspec.Struct, gc=False):
    accounts: Sequence[Account]
    input_tokens: int
    output_limit: int | None
    choices: int
    rates: Rates | None
    is_fallback: bool = False
    # `input_tokens` errs high, which must not bar a request from a rate for good.
    likely_input_tokens: int = 0
    # What the call takes if no budget lowers its limit.
    full_hold: Usage = Usage(0, 0, 0, 0, 0, True, True)

    def __post_init__(self) -> None:
        output = self.output_limit
        if output is None:
            is_budgeted = any(account.pays_for_output for account in self.accounts)
            output = UNLIMITED_OUTPUT if is_budgeted else DEFAULT_OUTPUT_HOLD
        self.full_hold = self.usage(output * self.choices)

    def usage(self, output_tokens: int) -> Usage:
        return pricing.charge(Tokens(self.input_tokens, 0, 0, output_tokens), self.rates, estimated=True)

    def assess(self, entries: Sequence[Entry]) -> Grant:
        usage = self.full_hold
        amounts = self.amounts(entries, usage)
        for number, (_, ledger) in enumerate(entries):
            if 4 * amounts[number] + ledger.held >= ledger.free or usage.unpriced:
                return self._assess_closely(entries, amounts)
        # Nearly every call is well within its share.
        return Grant(amounts, (), usage)

    def _assess_closely(self, entries: Sequence[Entry], amounts: list[int]) -> Grant:
        asked, usage = self.output_limit, self.full_hold
        wanted = usage.output_tokens // self.choices
        elastic = [entry for entry in entries if entry[0].pays_for_output]
        shortfalls, lowered = [], None
        for account, ledger in elastic:
            limit = self._limit_on(account, ledger, wanted)
            if isinstance(limit, Shortfall):
                shortfalls.append(limit)
            elif account.policy.enforces and limit < (lowered[0] if lowered else wanted):
                lowered = limit, account
        if lowered:
            lowered = lowered[0] if asked else min(lowered[0], LARGEST_SET_LIMIT), lowered[1]
            usage = self.usage(lowered[0] * self.choices)
            amounts = self.amounts(entries, usage)
        fixed = [(entry, n) for entry, n in zip(entries, amounts, strict=True) if entry not in elastic]
        shortfalls += _shortfalls([entry for entry, _ in fixed], [n for _, n in fixed])
        return Grant(amounts, shortfalls, usage, lowered)

    def amounts(self, entries: Sequence[Entry], usage: Usage) -> list[int]:
        amounts = []
        for account, ledger in entries:
            meter = account.meter
            if meter == meters.USD:
                amounts.append(usage.cost_usd_nanos)
            elif meter != meters.TOKENS:
                amounts.append(0 if self.is_fallback and meter == meters.REQUESTS else 1)
            elif account.is_budget:
                amounts.append(usage.input_tokens + usage.output_tokens)
            else:
                amounts.append(self._rate_tokens(ledger.cap))
        return amounts

    def affordable(self, meter: str, amount: int) -> int:
        """The output tokens, over all choices, that `amount` pays for besides the input. May be negative."""
        if meter == meters.TOKENS or self.rates is None:
            return amount - self.input_tokens
        # A model that costs nothing fits even a budget that is overspent.
        spare = max(amount, 0) * pricing.PER - self.input_tokens * self.rates.input
        return spare // self.rates.output if self.rates.output else _NO_BOUND if spare >= 0 else -1

    def _limit_on(self, account: Account, ledger: Ledger, wanted: int) -> int | Shortfall:
        """The largest output limit that one budget gives this call."""
        if account.meter == meters.USD and self.rates is None:
            return Shortfall(account, ledger, Lack.PRICE)
        whole, left, free = (
            self.affordable(account.meter, amount) // self.choices
            for amount in (ledger.cap, ledger.cap - ledger.spent, ledger.free)
        )
        floor = min(wanted, max(LOWEST_FLOOR, min(HIGHEST_FLOOR, whole // 50)))
        if left < floor:
            return Shortfall(account, ledger, Lack.SIZE if whole < floor else Lack.SPENT)
        is_small = wanted <= min(left, COMFORTABLE_OUTPUT)
        least = wanted if is_small else min(COMFORTABLE_OUTPUT, max(left // COMFORTABLE_PART, floor))
        if free < least:
            return Shortfall(account, ledger, Lack.HELD)
        return min(wanted, max(least, _share(free, left)))

    def _rate_tokens(self, cap: int) -> int:
        """A rate changes no request, so it holds only a part of a limit that is large or absent."""
        asked = self.output_limit
        output = asked if asked and asked <= COMFORTABLE_OUTPUT else min(COMFORTABLE_OUTPUT, cap // 10)
        return max(self.likely_input_tokens, min(cap, self.input_tokens + output * self.choices))


Demand = ModelDemand | ToolDemand


def _share(free: int, unspent: int) -> int:
    """The most that one large call takes: half of what is free, and a smaller part as others hold more.

    A plain half would leave nothing after a handful of calls.
    """
    return free * free // (2 * unspent)


def _shortfalls(entries: Sequence[Entry], amounts: Sequence[int]) -> list[Shortfall]:
    found = []
    for (account, ledger), amount in zip(entries, amounts, strict=True):
        if amount and amount > ledger.free:
            if amount > ledger.cap:
                lack = Lack.SIZE
            elif not account.is_budget:
                lack = Lack.RATE
            else:
                lack = Lack.HELD if amount <= ledger.cap - ledger.spent else Lack.SPENT
            found.append(Shortfall(account, ledger, lack, amount))
    return found
