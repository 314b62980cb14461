"""What the admin and REST both say of a ledger."""

import time

from gateway.ledgers.windows import window_of
from gateway.models import Ledger


def spent_now(ledger: Ledger) -> int:
    """What counts against the cap. For a rate, that is only what is still inside its window."""
    window = window_of(ledger.period, bytes(ledger.recent), time.time())
    return window.used if window else ledger.spent
