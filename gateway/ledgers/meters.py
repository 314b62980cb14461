"""What ledgers count. Amounts are integers: nanodollars, millionths of a payout's unit, or plain counts."""

from decimal import ROUND_CEILING, Decimal

from gateway.receipts.events import Usage
from gateway.receipts.receipt import Totals

USD = "usd"
TOKENS = "tokens"
TURNS = "turns"
TOOL_CALLS = "tool_calls"
REQUESTS = "requests"
CONCURRENT = "concurrent"
# These two are followed by a tool's pattern, and by a payout's name.
TOOL = "tool:"
PAYOUT = "payout:"

_NOUNS = {
    TOKENS: "token{s}",
    TURNS: "model turn{s}",
    TOOL_CALLS: "tool call{s}",
    REQUESTS: "request{s}",
    CONCURRENT: "call{s} at once",
}


def tokens_in(usage: Usage | Totals) -> int:
    return usage.input_tokens + usage.cached_input_tokens + usage.cache_write_tokens + usage.output_tokens


def from_units(meter: str, units: Decimal | int) -> int:
    return int(Decimal(units).scaleb(_places(meter)).to_integral_value(ROUND_CEILING))


def in_units(meter: str, amount: int) -> Decimal | int:
    """An amount as people write it: dollars, for one."""
    places = _places(meter)
    return Decimal(f"{Decimal(amount).scaleb(-places).normalize():f}") if places else amount


def in_words(meter: str, amount: int) -> str:
    units = f"{Decimal(in_units(meter, amount)):,f}"
    plural = "" if amount == 1 else "s"
    if meter == USD:
        return f"${units}"
    if meter.startswith(TOOL):
        return f"{units} call{plural} to {meter.removeprefix(TOOL)}"
    if meter.startswith(PAYOUT):
        return f"{units} in {meter.removeprefix(PAYOUT)}"
    return f"{units} {_NOUNS[meter].format(s=plural)}"


def _places(meter: str) -> int:
    return 9 if meter == USD else 6 if meter.startswith(PAYOUT) else 0
