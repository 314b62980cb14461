"""What a caller has left, read without a lock."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

import msgspec
from django.db import connection

from gateway.journal.leases import database_now
from gateway.journal.sql import Sql
from gateway.ledgers.accounts import Account
from gateway.ledgers.book import Book
from gateway.ledgers.meters import in_units
from gateway.ledgers.periods import period_end


class Balance(msgspec.Struct):
    policy: str
    kind: str
    mode: str
    per: str
    period: str | None
    meter: str
    cap: Decimal | int
    spent: Decimal | int
    held: Decimal | int
    remaining: Decimal | int
    resets_at: datetime | None


def read_balances(tenant_id: int, accounts: Sequence[Account]) -> list[Balance]:
    connection.ensure_connection()
    now = database_now()
    with connection.wrap_database_errors:
        book = Book(Sql(connection), now, [accounts], ())
    balances = []
    for account in accounts:
        policy, meter, ledger = account.policy, account.meter, book.ledger(tenant_id, account)
        balances.append(
            Balance(
                policy=policy.name,
                kind=policy.kind,
                mode="enforce" if policy.enforces else "observe",
                per=policy.spec.per,
                period=account.period or None,
                meter=meter,
                cap=in_units(meter, ledger.cap),
                spent=in_units(meter, ledger.used),
                held=in_units(meter, ledger.held),
                remaining=in_units(meter, max(ledger.free, 0)),
                resets_at=period_end(account.period, book.now),
            )
        )
    return balances
