"""The base of every gateway route.

It owns `__call__` because Channels' stock HTTP consumer hops to a thread for every message, buffers
bodies without a cap, and cannot see a disconnect while it handles a request.
"""

import asyncio
import logging
from functools import lru_cache
from typing import Any, ClassVar

from channels.consumer import AsyncConsumer
from django.conf import settings
from django.http.request import split_domain_port, validate_host

from gateway import metrics
from gateway.http.exchange import JSON_TYPE, ClientLeft, Exchange, Header
from gateway.journal.errors import JournalError, Overloaded, Quarantined
from gateway.llm.codec import Dialect
from gateway.llm.dialects import CHAT
from gateway.refusals import Code, Refusal
from gateway.worker import is_draining

logger = logging.getLogger(__name__)


class GatewayConsumer(AsyncConsumer):
    # Empty for a route that takes any method.
    methods: ClassVar[tuple[str, ...]] = ("GET", "HEAD")
    # The shape that this route's errors take.
    dialect: ClassVar[Dialect] = CHAT
    checks_host: ClassVar[bool] = True
    scope: Any

    @classmethod
    def as_asgi(cls, **_: Any) -> Any:
        # No coroutine of its own, which each wake-up of each call would have to pass through.
        return lambda scope, receive, send: cls()(scope, receive, send)

    async def handle(self, exchange: Exchange, **route: str) -> None:
        raise NotImplementedError

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self.scope = scope
        exchange = Exchange(scope, receive, send)
        try:
            if self.checks_host and (
                exchange.is_repeated(b"host") or not is_ours(exchange.headers.get(b"host", b""))
            ):
                raise Refusal(
                    Code.INVALID_HOST,
                    "This Host is not served here. The operator sets it in COUNTERSIGN_PUBLIC_URL.",
                )
            if self.methods and scope["method"] not in self.methods:
                raise Refusal(Code.METHOD_NOT_ALLOWED, f"This route takes only {' and '.join(self.methods)}.")
            await self.handle(exchange, **scope["url_route"]["kwargs"])
        except ClientLeft:
            pass
        except asyncio.CancelledError:
            if not is_draining():
                raise
            await self._refuse(
                exchange, Refusal(Code.DRAINING, "This gateway shut down before the call ended.")
            )
        except Refusal as refusal:
            await self._refuse(exchange, refusal)
        except JournalError as error:
            await self._refuse(exchange, _refusal_for(error))
        except Exception:
            logger.exception("A gateway request failed.")
            await self._refuse(
                exchange, Refusal(Code.INTERNAL_ERROR, "The gateway failed. The operator's log says why.")
            )
        finally:
            exchange.close()

    def challenge(self, exchange: Exchange) -> bytes:
        """What a 401 asks for."""
        return b"Bearer"

    def error_body(self, refusal: Refusal) -> bytes:
        return self.dialect.error_body(refusal)

    async def end_broken_reply(self, exchange: Exchange, refusal: Refusal) -> None:
        """Report a failure after the first byte. By default the connection just drops."""

    async def _refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        metrics.ERRORS[refusal.code].inc()
        if exchange.finished:
            return
        if exchange.started:
            await self.end_broken_reply(exchange, refusal)
        else:
            await exchange.reply(
                refusal.code.status, self.error_body(refusal), self._error_headers(exchange, refusal)
            )

    def _error_headers(self, exchange: Exchange, refusal: Refusal) -> list[Header]:
        code = refusal.code
        headers = [JSON_TYPE, (b"x-countersign-error", code.encode())]
        if code.status >= 500 or code.status == 429:
            headers.append((b"retry-after", b"%d" % refusal.retry_after))
        else:
            headers.append((b"x-should-retry", b"false"))
        if code is Code.INVALID_API_KEY:
            headers.append((b"www-authenticate", self.challenge(exchange)))
        if code is Code.METHOD_NOT_ALLOWED:
            headers.append((b"allow", ", ".join(self.methods).encode()))
        return headers


@lru_cache(maxsize=64)
def is_ours(host: bytes) -> bool:
    domain, _ = split_domain_port(host.decode("latin-1"))
    return bool(domain) and validate_host(domain, settings.ALLOWED_HOSTS)


def _refusal_for(error: JournalError) -> Refusal:
    if isinstance(error, Quarantined):
        return Refusal(Code.SESSION_QUARANTINED, f"{error} Use another session name.")
    if isinstance(error, Overloaded):
        return Refusal(Code.OVERLOADED, "The gateway has too much in hand. Try again shortly.")
    return Refusal(
        Code.JOURNAL_UNAVAILABLE, "The gateway cannot reach its database, so it cannot record calls now."
    )
