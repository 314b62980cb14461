"""What a tool call counts for on its caller's ledgers. No I/O."""

from typing import Any

from gateway.ledgers import meters
from gateway.ledgers.accounts import Accounts
from gateway.ledgers.demands import ToolDemand
from gateway.policy.argument_values import amount_at
from gateway.policy.findings import Findings
from tenants.patterns import loose_names
from tenants.policies.limits import Budget


def reading_demand(accounts: Accounts) -> ToolDemand:
    """Reading a resource or getting a prompt counts only for rates."""
    rates = [account for account in accounts.all if account.meter in (meters.REQUESTS, meters.CONCURRENT)]
    return ToolDemand(rates, [1] * len(rates))


def tool_demand(
    accounts: Accounts, tool: str, arguments: Any, findings: Findings, *, forwarded: bool = False
) -> tuple[ToolDemand, dict[str, str]]:
    """The demand, and each amount that was read, by its argument's name. Raises a Refusal."""
    demanded, amounts, values = [], [], {}
    for account in accounts.all:
        meter, spec, amount = account.meter, account.policy.spec, 1
        if meter.startswith(meters.PAYOUT):
            assert isinstance(spec, Budget)
            payout = spec.payouts[meter.removeprefix(meters.PAYOUT)]
            if tool not in loose_names(*payout.tools):
                continue
            units = amount_at(arguments, payout.argument)
            if units is None:
                reason = (
                    f'caps what this tool pays out. Give "{payout.argument}" once, as a number of 0 or more.'
                )
                findings.refuse(account.policy, reason)
                continue
            values[payout.argument] = f"{units:f}"
            amount = meters.from_units(meter, units)
        elif meter.startswith(meters.TOOL):
            if tool not in loose_names(meter.removeprefix(meters.TOOL)):
                continue
        elif meter not in (meters.TOOL_CALLS, meters.REQUESTS) and not (
            forwarded and meter == meters.CONCURRENT
        ):
            continue
        demanded.append(account)
        amounts.append(amount)
    return ToolDemand(demanded, amounts), values
