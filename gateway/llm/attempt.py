"""One try of a model call at one target: its intent, its request, and what to record of its reply."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NoReturn

import aiohttp
import msgspec
from msgspec.structs import replace
from yarl import URL

from gateway import outbound
from gateway.http.crossing import headers_for_upstream, scrubber_for
from gateway.http.exchange import Exchange
from gateway.identity.callers import Caller
from gateway.journal.attempts import Intent, Result
from gateway.journal.content import Piece, redacted_piece
from gateway.ledgers.accounts import Account
from gateway.ledgers.demands import ModelDemand
from gateway.ledgers.holds import Hold
from gateway.llm import estimates, pricing
from gateway.llm.codec import Dialect
from gateway.llm.overrun import meter_stream
from gateway.llm.relay import Relay, UpstreamError
from gateway.llm.view import Reply, Request, Tokens
from gateway.pipeline import Ending
from gateway.policy.detectors import CredentialScanner, redact_name
from gateway.policy.findings import refusal_by
from gateway.receipts.content import fingerprint
from gateway.receipts.events import (
    UNLINKED,
    Action,
    CallFinished,
    CallStarted,
    Failure,
    Outcome,
    Rates,
    ToolChecked,
)
from gateway.refusals import Code, Refusal
from gateway.worker import Worker
from tenants.snapshot import Route, Target

_parse_url = lru_cache(maxsize=4096)(URL)


class Parsed(msgspec.Struct, frozen=True):
    dialect: Dialect
    body: bytes
    changes: list[str]
    request: Request
    messages: list[Piece]
    other_pieces: dict[str, Piece]
    scanner: CredentialScanner
    # Told of each reply that arrives whole.
    on_reply: Callable[[Reply], None] | None = None


class ModelAttempt:
    def __init__(
        self,
        worker: Worker,
        exchange: Exchange,
        caller: Caller,
        parsed: Parsed,
        route: Route,
        target: Target,
    ) -> None:
        self._worker, self._exchange, self._caller, self._parsed = worker, exchange, caller, parsed
        self._route, self._backend = route, target.backend
        self._model = target.model or parsed.request.model
        self._relay: Relay | None = None
        self._was_interrupted = False

    def intent(self, call_id: str, number: int, accounts: Sequence[Account]) -> Intent:
        parsed, request = self._parsed, self._parsed.request
        demand = None
        if accounts:
            size = estimates.budgeted_input(request, parsed.body, parsed.dialect.read_message)
            demand = ModelDemand(
                accounts,
                size,
                request.output_limit,
                request.choices,
                self._hold_rates(Tokens(size)),
                number > 1,
                request.estimated_input_tokens,
            )
            hold = demand.full_hold
        else:
            tokens = estimates.hold(request)
            hold = pricing.charge(tokens, self._hold_rates(tokens), estimated=True)
        self._started = CallStarted(
            *UNLINKED,
            call=call_id,
            attempt=number,
            config_version=self._caller.snapshot.version,
            key=self._caller.principal.key_id,
            kind="model",
            dialect=parsed.dialect.name,
            model=redact_name(parsed.scanner, request.model),
            stream=request.stream,
            route=self._route.name,
            backend=self._backend.name,
            upstream_model=redact_name(parsed.scanner, self._model),
            hold=hold,
            sent="",
            token=self._caller.token,
        )
        sent = self._prepare_body(None)
        return Intent(
            self._started, parsed.messages, parsed.other_pieces, sent, (), demand, self._prepare_body
        )

    async def forward(self, hold: Hold) -> Ending:
        self._hold = hold
        exchange, parsed = self._exchange, self._parsed
        url, credentials = parsed.dialect.endpoint(self._backend)
        headers = headers_for_upstream(exchange.raw_headers, self._caller.key)
        headers += (("Content-Type", "application/json"), *credentials.items())
        relay = self._relay = Relay(
            exchange,
            parsed.dialect,
            parsed.request,
            scrubber_for(self._backend),
            self._caller,
            partial(meter_stream, hold),
        )
        try:
            async with self._worker.client_for(self._backend).post(
                _parse_url(url), data=self._body, headers=headers, allow_redirects=False
            ) as response:
                await relay.run(response)
        except UpstreamError as error:
            outcome = Outcome.CUT if exchange.started else Outcome.FAILED
            result = self._result(
                outcome, Failure(Code.UPSTREAM_ERROR.value, "The upstream answered with an error.")
            )
            result.pieces["error"] = redacted_piece(error.document, parsed.scanner)
            return Ending(result, relay.deliver, error.may_pass and not exchange.started)
        except Refusal as refusal:
            return self._failure(
                Outcome.FAILED if refusal.code is Code.UPSTREAM_REDIRECT else Outcome.CUT, refusal
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            return self._failure(*self._explain(error))
        return Ending(self._result(Outcome.COMPLETED), relay.deliver)

    def interrupted(self, outcome: Outcome) -> Result:
        self._was_interrupted = True
        return self._result(outcome if self._relay else Outcome.NOT_SENT)

    def _prepare_body(self, output_limit: int | None) -> bytes:
        """Make the bytes that go upstream, and return their fingerprint."""
        parsed = self._parsed
        self._body, changes = parsed.dialect.upstream_body(
            parsed.body, parsed.request, self._backend, self._model, output_limit
        )
        self._started.changes = parsed.changes + changes
        return fingerprint(self._body)

    def _explain(self, error: Exception) -> tuple[Outcome, Refusal]:
        backend = f'The backend "{self._backend.name}"'
        if reason := outbound.why_unreachable(error):
            code = outbound.code_for(reason)
            return Outcome.NOT_SENT, Refusal(code, f"{backend} cannot be reached: {reason}.")
        if isinstance(error, TimeoutError):
            return Outcome.CUT, Refusal(Code.UPSTREAM_TIMEOUT, f"{backend} was silent for too long.")
        return Outcome.CUT, Refusal(Code.UPSTREAM_CUT, f"{backend} broke off before its reply was whole.")

    def _failure(self, outcome: Outcome, refusal: Refusal) -> Ending:
        result = self._result(outcome, Failure(refusal.code.value, refusal.message))
        is_upstream_fault = refusal.code.status >= 500 or refusal.code is Code.ADDRESS_NOT_ALLOWED
        return Ending(result, partial(_raise, refusal), is_upstream_fault and not self._exchange.started)

    def _result(self, outcome: Outcome, error: Failure | None = None) -> Result:
        event = CallFinished(*UNLINKED, self._started.call, self._started.attempt, outcome, None, error=error)
        relay = self._relay
        if relay is None or outcome is Outcome.NOT_SENT:
            return Result(event)
        reply = relay.reply()
        event.status, event.changes = relay.status, sorted(relay.changes)
        event.findings = relay.findings
        event.reply_model = reply.model and redact_name(self._parsed.scanner, reply.model)
        event.duration_ms = round((time.monotonic() - relay.sent_at) * 1000)
        event.stop_reasons = [stop.value for stop in reply.stops]
        event.native_stop_reasons = reply.native_stops
        if outcome is Outcome.COMPLETED and self._parsed.on_reply:
            self._parsed.on_reply(reply)
        # Providers do not bill a request that they turned down, unless they say so.
        if outcome is not Outcome.FAILED or reply.tokens:
            self._charge(event, reply, relay)
        pieces = {"reply": redacted_piece(reply.document, self._parsed.scanner)} if reply.messages else {}
        return Result(
            event, pieces, relay.received.digest() if relay.status else None, self._refused_tools(relay)
        )

    def _refused_tools(self, relay: Relay) -> list[ToolChecked]:
        started = self._started
        return [
            ToolChecked(
                *UNLINKED,
                call=started.call,
                config_version=started.config_version,
                key=started.key,
                tool=finding.tool,
                error=Failure(Code.POLICY_DENIED.value, refusal_by(finding.policy, finding.reason).message),
                proposed=True,
                token=started.token,
                findings=[finding],
            )
            for finding in relay.findings
            if finding.tool is not None and finding.action is Action.REFUSED
        ]

    def _charge(self, event: CallFinished, reply: Reply, relay: Relay) -> None:
        reported = reply.tokens if relay.is_whole or event.outcome is Outcome.FAILED else None
        tokens = self._estimate(reply, relay) if reported is None else reported
        tier = reply.service_tier or (None if relay.is_whole else self._asked_tier())
        # The reply names the model that really answered, where the request may name an alias or a deployment.
        event.rates = self._rates(tokens, reply.model or self._model, tier) or self._rates(
            tokens, self._model, tier
        )
        event.usage = pricing.charge(tokens, event.rates, estimated=reported is None)

    def _estimate(self, reply: Reply, relay: Relay) -> Tokens:
        request, held, binds = self._parsed.request, self._hold.output_tokens, self._hold.binds
        # A client that leaves just before the usage comes must gain nothing by it.
        if relay.is_whole and not self._was_interrupted:
            return estimates.used(request, reply, relay.silent_seconds, held)
        unseen = estimates.output_after_hanging_up(request) if binds and self._was_interrupted else 0
        return estimates.used_until_cut(
            reply,
            relay.output_frames,
            relay.silent_seconds,
            time.monotonic() - relay.sent_at,
            least=Tokens(input=self._started.hold.input_tokens, output=unseen),
            most=held if request.output_limit or binds else None,
        )

    def _hold_rates(self, hold: Tokens) -> Rates | None:
        """The dearest that the request can turn out: all of its input may be written to a cache."""
        rates = self._rates(hold, self._model, self._asked_tier())
        return replace(rates, input=rates.cache_write) if rates and rates.cache_write > rates.input else rates

    def _asked_tier(self) -> str | None:
        tier = self._parsed.request.parameters.get("service_tier")
        return tier[:32] if isinstance(tier, str) else None

    def _rates(self, tokens: Tokens, model: str, service_tier: str | None) -> Rates | None:
        all_input = tokens.input + tokens.cached_input + tokens.cache_write
        return pricing.rates_for(self._route.price, self._backend.url, model, all_input, service_tier)


async def _raise(refusal: Refusal) -> NoReturn:
    raise refusal
