"""What the admin and REST both say of a ledger."""

import time

from gateway.ledgers.windows import Window
from gateway.models import Ledger


def spent_now(ledger: Ledger) -> int:
    """What counts against the cap. For a rate, that is only what is still inside its window."""
    if ledger.period.endswith("s"):
        return Window(bytes(ledger.recent), int(ledger.period[:-1]), time.time()).used
    return ledger.spent
