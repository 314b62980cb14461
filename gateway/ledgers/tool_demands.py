"""What a tool call counts for on its caller's ledgers. No I/O."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from gateway.ledgers import meters
from gateway.ledgers.accounts import Accounts
from gateway.ledgers.demands import ToolDemand
from gateway.policy.findings import Findings
from tenants.patterns import Names
from tenants.policies.limits import MAX_AMOUNT, Budget

_PLAIN_NUMBER = re.compile(r"[0-9]{1,30}(\.[0-9]{1,30})?")


def tool_demand(
    accounts: Accounts, tool: str, arguments: Any, findings: Findings
) -> tuple[ToolDemand, dict[str, str]]:
    """The demand, and each amount that was read, by its argument's name. Raises a Refusal."""
    demanded, amounts, values = [], [], {}
    for account in accounts.all:
        meter, spec, amount = account.meter, account.policy.spec, 1
        if meter.startswith(meters.PAYOUT):
            assert isinstance(spec, Budget)
            payout = spec.payouts[meter.removeprefix(meters.PAYOUT)]
            if tool not in _names(*payout.tools):
                continue
            units = _amount_at(arguments, payout.argument)
            if units is None:
                reason = (
                    f'caps what this tool pays out. Give "{payout.argument}" once, as a number of 0 or more.'
                )
                findings.refuse(account.policy, reason)
                continue
            values[payout.argument] = f"{units:f}"
            amount = meters.from_units(meter, units)
        elif meter.startswith(meters.TOOL):
            if tool not in _names(meter.removeprefix(meters.TOOL)):
                continue
        elif meter not in (meters.TOOL_CALLS, meters.REQUESTS):
            continue
        demanded.append(account)
        amounts.append(amount)
    return ToolDemand(demanded, amounts), values


@lru_cache(maxsize=4096)
def _names(*patterns: str) -> Names:
    return Names(patterns, loose=True)


def _amount_at(arguments: Any, path: str) -> Decimal | None:
    """None for anything that a tool might read as another amount than the ledger does."""
    value = arguments
    for name in path.split("."):
        # Some tools' parsers ignore the case of a key.
        if not isinstance(value, dict) or list(map(str.casefold, value)).count(name.casefold()) > 1:
            return None
        value = value.get(name)
    if type(value) is str and _PLAIN_NUMBER.fullmatch(value):
        value = Decimal(value)
    if type(value) not in (int, float, Decimal) or not 0 <= value <= MAX_AMOUNT**2:
        return None
    return Decimal(str(value))
