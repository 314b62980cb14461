"""The route by which an agent sees what it has left."""

import msgspec

from gateway import threads
from gateway.consumers.agent import AgentConsumer
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller, session_name
from gateway.ledgers.accounts import accounts_of
from gateway.ledgers.balances import read_balances

_encode = msgspec.json.Encoder(decimal_format="number").encode


class BudgetsConsumer(AgentConsumer):
    kind = "budgets"

    async def answer(self, exchange: Exchange, caller: Caller, **route: str) -> None:
        accounts = accounts_of(caller.rules, caller.principal, session_name(exchange, caller)).all
        balances = await threads.read(read_balances, caller.snapshot.keys.tenant_id, accounts)
        await exchange.reply(200, _encode({"object": "list", "data": balances}))
