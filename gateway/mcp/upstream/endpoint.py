"""HTTP requests to one tool backend: their credential, and what each failure proves."""

import asyncio
import itertools
import secrets
from collections.abc import Mapping
from functools import cached_property

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from gateway import outbound
from gateway.mcp.credentials.supply import Credentials, NoCredential, Presented
from gateway.mcp.upstream.background import Background
from gateway.mcp.upstream.errands import BackendFault, Errand
from gateway.mcp.views import View
from gateway.refusals import Code
from tenants.snapshot import Backend

# Common servers close an idle connection after 5 s, and a request that meets the close cannot be resent.
KEEP_ALIVE_SECONDS = 2.0
MAX_RETRY_AFTER_SECONDS = 3600
CALLERS_OWN_AUTH = ("exchange", "caller")


class Network:
    """What all of one worker's endpoints share."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.background = Background()
        # Workers share backend sessions, so each counts from a place of its own. Each fits a double.
        self.request_ids = itertools.count(secrets.randbits(52))
        self._clients: dict[bool, aiohttp.ClientSession] = {}

    def client_for(self, backend: Backend) -> aiohttp.ClientSession:
        allowed = backend.address_allowed
        if allowed not in self._clients:
            self._clients[allowed] = outbound.new_session(
                address_allowed=allowed, keep_alive=KEEP_ALIVE_SECONDS, silence=None
            )
        return self._clients[allowed]

    async def stop(self) -> None:
        await self.background.stop()
        for client in self._clients.values():
            await client.close()


class _Body(aiohttp.BytesPayload):
    has_left = False

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self.has_left = True
        await super().write_with_length(writer, content_length)


class Endpoint:
    def __init__(self, network: Network, backend: Backend) -> None:
        self.network = network
        self.backend = backend
        # How its intent tokens begin, once one has been sent.
        self.token_start = b""

    @cached_property
    def _url(self) -> URL:
        try:
            return URL(self.backend.url)
        except ValueError:
            raise aiohttp.InvalidURL("") from None

    def is_at(self, backend: Backend) -> bool:
        own = self.backend
        return backend is own or (backend.id, backend.url, backend.kind) == (own.id, own.url, own.kind)

    def note_tokens(self, headers: Mapping[str, str]) -> None:
        for value in headers.values():
            if value.startswith("eyJ") and (end := value.find(".")) > 0:
                self.token_start = value[:end].encode()

    async def request(
        self,
        view: View,
        verb: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        errand: Errand | None = None,
        timeout: aiohttp.ClientTimeout | None = None,
    ) -> tuple[aiohttp.ClientResponse, Presented]:
        """Any response but a redirect, a 401 or a 403. The caller releases it."""
        backend, credentials = self._as_seen_by(view), self.network.credentials
        errand = errand or Errand(verb, {})
        tool = errand.params.get("name") if errand.method == "tools/call" else None
        had_run, may_retry = errand.may_have_run, True
        while True:
            try:
                presented = await credentials.for_request(view.caller, backend, tool)
            except NoCredential as missing:
                raise self.fault(
                    Code.UPSTREAM_UNAUTHORIZED,
                    f"cannot be reached: {str(missing).removesuffix('.')}",
                    is_outage=not missing.is_callers,
                ) from None
            response = await self._send(
                backend, verb, {**headers, **presented.headers}, body, errand, timeout
            )
            status = errand.status = response.status
            if status < 300 or (status >= 400 and status not in (401, 403)):
                return response, presented
            errand.may_have_run = had_run
            response.release()
            if status == 401 and may_retry and await credentials.rejected(view.caller, backend, presented):
                may_retry = False
                continue
            raise self._refusal(backend, response, is_for_tool=tool is not None)

    def fault(
        self,
        code: Code,
        what: str,
        *,
        is_outage: bool = False,
        kind: type[BackendFault] = BackendFault,
    ) -> BackendFault:
        fault = kind(code, f'The backend "{self.backend.name}" {what}.')
        fault.is_outage = is_outage
        return fault

    def cut(self) -> BackendFault:
        return self.fault(Code.UPSTREAM_CUT, "broke off before its reply was whole")

    def invalid(self, why: object) -> BackendFault:
        return self.fault(Code.UPSTREAM_INVALID_REPLY, f"sent an invalid reply: {why}")

    def silent(self, seconds: float) -> BackendFault:
        return self.fault(Code.UPSTREAM_TIMEOUT, f"did not answer within {seconds:g} s", is_outage=True)

    def busy(self, retry_after: str = "") -> BackendFault:
        fault = self.fault(Code.RATE_LIMITED, "is getting too many requests. Try again later")
        if retry_after.isdecimal():
            fault.retry_after = int(min(float(retry_after), MAX_RETRY_AFTER_SECONDS))
        return fault

    def _as_seen_by(self, view: View) -> Backend:
        """A link outlives many configurations, and each request takes its key from its own."""
        backend = view.caller.snapshot.backends.get(self.backend.name)
        if backend is None or not self.is_at(backend):
            raise self.fault(Code.UPSTREAM_UNREACHABLE, "has just been changed. Try again")
        return backend

    async def _send(
        self,
        backend: Backend,
        verb: str,
        headers: Mapping[str, str],
        body: bytes | None,
        errand: Errand,
        timeout: aiohttp.ClientTimeout | None,
    ) -> aiohttp.ClientResponse:
        client = self.network.client_for(backend)
        payload = None if body is None else _Body(body, content_type="application/json")
        had_run, errand.may_have_run = errand.may_have_run, True
        try:
            return await client.request(
                verb,
                self._url,
                data=payload,
                headers=headers,
                allow_redirects=False,
                timeout=timeout or client.timeout,
            )
        except asyncio.CancelledError:
            if payload and not payload.has_left:
                errand.may_have_run = had_run
            raise
        except (aiohttp.ClientError, TimeoutError) as error:
            if reason := outbound.why_unreachable(error):
                errand.may_have_run = had_run
                raise self.fault(
                    outbound.code_for(reason), f"cannot be reached: {reason}", is_outage=True
                ) from None
            if isinstance(error, aiohttp.ClientResponseError):
                raise self.invalid("it is not HTTP") from None
            raise self.cut() from None

    def _refusal(
        self, backend: Backend, response: aiohttp.ClientResponse, *, is_for_tool: bool
    ) -> BackendFault:
        if (status := response.status) < 400:
            remedy = "give it its final URL"
            if response.headers.get("Location") in (f"{backend.url}/", f"{self._url.path}/"):
                remedy = "add a slash to the end of its URL"
            what = f"answered with a redirect, which is never followed. An admin must {remedy}"
            return self.fault(Code.UPSTREAM_REDIRECT, what, is_outage=True)
        is_callers = backend.settings.auth.kind in CALLERS_OWN_AUTH or (status == 403 and is_for_tool)
        what = (
            f"refused the credential, with status {status}. Ask an admin to reconnect it or replace its key"
        )
        return self.fault(Code.UPSTREAM_UNAUTHORIZED, what, is_outage=not is_callers)
