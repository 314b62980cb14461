"""Routes by which an agent closes its sessions and fetches their evidence."""

import asyncio

from gateway import threads
from gateway.consumers.agent import AgentConsumer
from gateway.http.exchange import JSON_TYPE, Exchange
from gateway.identity.callers import Caller, announce_session, valid_session_name
from gateway.journal.closing import receipt_once_closed
from gateway.journal.errors import Quarantined
from gateway.journal.reading import find_session, stream_bundle
from gateway.journal.reconcile import reconcile_lost_calls
from gateway.models import Session
from gateway.refusals import Code, Refusal
from tenants.keys import Scope

_LONGEST_PAUSE = 0.5


class CloseConsumer(AgentConsumer):
    methods = ("POST",)
    kind = None

    async def answer(self, exchange: Exchange, caller: Caller, **route: str) -> None:
        caller.require(Scope.CLOSE)
        session = await _access_session(exchange, caller, route["name"])
        keys, pause = caller.snapshot.keys, 0.01
        with exchange.until_client_leaves():
            # The session's last running call, on whichever worker, signs it.
            while not (receipt := await threads.run(receipt_once_closed, session, keys)):
                pause = min(pause * 2, _LONGEST_PAUSE)
                await asyncio.sleep(pause)
                if pause == _LONGEST_PAUSE:
                    # In case that worker is gone, and no task is running to notice.
                    await threads.run(reconcile_lost_calls)
        await exchange.reply_json(receipt)


class BundleConsumer(AgentConsumer):
    kind = None

    async def answer(self, exchange: Exchange, caller: Caller, **route: str) -> None:
        session = await _access_session(exchange, caller, route["name"])
        if session.state == Session.State.QUARANTINED:
            raise Quarantined(str(session.id))
        if session.state != Session.State.CLOSED:
            raise Refusal(
                Code.SESSION_OPEN, "This session has no receipt yet. Close it, and let its calls end."
            )
        await threads.run(receipt_once_closed, session, caller.snapshot.keys)
        await exchange.start(200, [JSON_TYPE])
        with exchange.until_client_leaves():
            async for chunk in stream_bundle(session, content=caller.may(Scope.CONTENT)):
                await exchange.write(chunk)
        await exchange.finish()


async def _access_session(exchange: Exchange, caller: Caller, name: str) -> Session:
    """Another principal's session answers exactly as a missing one."""
    announce_session(exchange, name=valid_session_name(name))
    session = await threads.read(find_session, caller.snapshot.keys, caller.principal, name)
    bound = caller.bound_session
    if session is None or (bound and (session.name != bound or session.is_one_shot)):
        raise Refusal(Code.SESSION_NOT_FOUND, "You have no session of this name or id.")
    announce_session(exchange, str(session.id), session.name)
    return session
