"""Records real sessions in the test process, through the journal's own entries, with no server."""

import json

from gateway.journal import leases
from gateway.journal.arrivals import Begin
from gateway.journal.attempts import Intent, Result
from gateway.journal.batch import OpenCall, append
from gateway.journal.closing import close_session
from gateway.journal.content import redacted_pieces, scanner_for
from gateway.journal.errors import JournalError
from gateway.journal.ids import new_id
from gateway.journal.reading import iter_bundle
from gateway.journal.settlements import Reconcile, Settle
from gateway.llm import estimates, pricing
from gateway.llm.dialects import CHAT
from gateway.models import Session
from gateway.receipts.content import fingerprint
from gateway.receipts.events import UNLINKED, CallFinished, CallRefused, CallStarted, Failure, Outcome, Rates
from tenants.actions.agents import save_agent
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.models import Agent, SigningKey, Tenant
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot
from tests.support.provider import completion
from tests.support.server import HELLO, Evidence

RATES = Rates(2_000_000_000, 500_000_000, 2_500_000_000, 10_000_000_000, "route")


class Recorder:
    """One agent's calls. `name` is a session's name, or None for a one-shot session."""

    def __init__(self, tenant, agent="bot", subject=""):
        with editing(COMMAND_LINE, tenant) as edit:
            if not Agent.active(tenant).filter(name=agent).exists():
                save_agent(edit, name=agent)
            key, _ = create_agent_key(edit, agent=agent, subject=subject)
        self.tenant = tenant
        snapshot = load_snapshot(Tenant.objects.get(pk=tenant.pk))
        self.keys, self.principal = snapshot.keys, snapshot.principals[key.hash]
        self.lease_id = new_id()

    def call(self, name, messages=HELLO, reply=None, **ending):
        """Record a whole call, and return its Session. `reply` is a Chat completion."""
        return self.settle(self.admit(name, messages), reply, **ending)

    def refuse(self, name, code="model_not_found", message="There is no such model.", model="m"):
        event = CallRefused(
            *UNLINKED,
            new_id(),
            self.version(),
            self.principal.key_id,
            "model",
            404,
            Failure(code, message),
            model,
        )
        return self.session(self.commit(Begin(self.keys, self.principal, name, event)))

    def admit(self, name, messages=HELLO, **fields):
        """Start a call. Give what this returns to `settle` or `lose`."""
        begin = Begin(self.keys, self.principal, name, self.intent(messages, **fields))
        self.commit(begin)
        return begin

    def settle(self, begin, reply=None, **ending):
        return self.session(self.commit(self.settlement(begin, reply, **ending)))

    def lose(self, begin):
        """Settle a call as the reconciler does."""
        (placed, seq), event = begin.written, begin.event
        call = OpenCall(event.call, placed.session_id, self.lease_id, event.attempt, seq)
        return self.session(self.commit(Reconcile(self.keys, call, event.hold)))

    def close(self, session):
        close_session(session)
        return session

    def intent(self, messages=HELLO, call=None, attempt=1, **fields):
        document = {"model": "m", "messages": messages, **fields}
        body = json.dumps(document).encode()
        request = CHAT.read_request(document, len(body))
        event = CallStarted(
            *UNLINKED,
            call=call or new_id(),
            attempt=attempt,
            config_version=self.version(),
            key=self.principal.key_id,
            kind="model",
            dialect=CHAT.name,
            model=request.model,
            stream=request.stream,
            route=request.model,
            backend="provider",
            upstream_model=request.model,
            hold=pricing.charge(estimates.hold(request), RATES, estimated=True),
            sent="",
        )
        others = {"parameters": request.parameters} | ({"tools": request.tools} if request.tools else {})
        return Intent(
            event,
            _pieces(messages),
            dict(zip(others, _pieces(list(others.values())), strict=True)),
            fingerprint(body),
        )

    def settlement(
        self,
        begin,
        reply=None,
        *,
        outcome=Outcome.COMPLETED,
        rates=RATES,
        estimated=False,
        then=None,
        attempt=1,
    ):
        read = CHAT.read_reply(reply or completion())
        usage = read.tokens and pricing.charge(read.tokens, rates, estimated=estimated)
        event = CallFinished(
            *UNLINKED, begin.event.call, attempt, outcome, usage, rates, 200, 420, read.model
        )
        event.stop_reasons, event.native_stop_reasons = [stop.value for stop in read.stops], read.native_stops
        result = Result(event, {"reply": _pieces([read.document])[0]})
        return Settle(self.keys, self.principal, begin.written[0], result, then)

    def commit(self, entry):
        leases.renew(self.lease_id)
        (result,) = append([entry], self.lease_id)
        if isinstance(result, JournalError):
            raise result
        return result

    def session(self, placed):
        return Session.of(self.tenant).get(id=placed.session_id)

    def version(self):
        return Tenant.objects.get(pk=self.tenant.pk).config_version


def _pieces(values):
    return redacted_pieces(values, scanner_for(frozenset()))


def keys_of(tenant_id):
    return json.dumps(SigningKey.jwks(tenant_id, SigningKey.Purpose.RECEIPT)).encode()


def evidence_of(session):
    """Close a session and verify its bundle."""
    close_session(session)
    return Evidence(b"".join(iter_bundle(session, content=True)), keys_of(session.tenant_id))
