"""Clients' sessions in the legacy revisions. They are in the database, so any worker can serve them."""

import re
import secrets
import time
from collections.abc import Callable
from datetime import timedelta

import msgspec
from django.db import transaction
from msgspec.structs import replace

from gateway import threads
from gateway.identity.callers import Caller
from gateway.journal.leases import database_now
from gateway.mcp import wire
from gateway.mcp.tables import McpSession
from gateway.mcp.views import Client
from gateway.recent import Recent
from gateway.refusals import Code

IDLE_LIFE = timedelta(hours=24)
MAX_SUBSCRIPTIONS = 1000
MAX_URI_LENGTH = 8192
# A session's last use is written this often.
_TOUCH_SECONDS = 600
_IDS_IN_A_QUERY = 500
_ID = re.compile(r"mcp-[0-9a-f]{32}")


class Session(msgspec.Struct, frozen=True):
    id: str
    owner: str
    client: Client
    subscriptions: frozenset[str]
    stream: str
    revision: int
    # On this worker's clock.
    read_at: float

    @property
    def is_due(self) -> bool:
        """For reading again, which notes that it is still in use."""
        return time.monotonic() - self.read_at > _TOUCH_SECONDS


class Sessions:
    def __init__(self) -> None:
        self._known: Recent[str, Session] = Recent(4 * 1024**2)
        self._rows: threads.SharedRead[str, dict[str, Session]] = threads.SharedRead(_read)

    async def find(
        self, caller: Caller, mount: str | None, id_: str, *, may_be_stale: bool = False
    ) -> Session:
        """Another principal's session answers exactly as one that has ended."""
        session = self._known.get(id_) if may_be_stale else None
        if session is None or session.is_due:
            session = (await self._rows.including([id_])).get(id_) if _ID.fullmatch(id_) else None
            if session:
                self._known.put(id_, session, 1024 + sum(map(len, session.subscriptions)))
        if session is None or session.owner != _owner(caller, mount):
            raise ended()
        return session


def new_id() -> str:
    return f"mcp-{secrets.token_hex(16)}"


def ended() -> wire.RpcError:
    """No Refusal, which would be recorded, and so open a successor to the session that was closed."""
    why = "This MCP session has ended, or never was. Initialize a new one."
    return wire.RpcError(404, why, {"code": Code.SESSION_NOT_FOUND}, status=404)


def create(caller: Caller, mount: str | None, client: Client) -> None:
    McpSession.unscoped.get_or_create(
        id=client.session,
        tenant_id=caller.snapshot.keys.tenant_id,
        owner=_owner(caller, mount),
        # As text, since PostgreSQL's JSON takes no NUL.
        defaults={"client": msgspec.json.encode(client).decode(), "active_at": database_now()},
    )


def end(session: Session) -> None:
    McpSession.unscoped.filter(pk=session.id).delete()


def revisions_of(ids: list[str]) -> dict[str, int]:
    revisions: dict[str, int] = {}
    for start in range(0, len(ids), _IDS_IN_A_QUERY):
        rows = McpSession.unscoped.filter(pk__in=ids[start : start + _IDS_IN_A_QUERY])
        revisions.update(rows.values_list("id", "revision"))
    return revisions


def take_stream(session: Session) -> Session:
    return _change(session, lambda row: setattr(row, "stream", secrets.token_hex(8)))


def leave_stream(session: Session) -> None:
    McpSession.unscoped.filter(pk=session.id, stream=session.stream).update(stream="")


def stream_address(session: Session) -> str:
    return f"{session.id} stream {session.stream}"


def set_log_level(session: Session, level: str) -> Session:
    return _change(session, lambda row: setattr(row, "log_level", level))


def set_subscription(session: Session, uri: str, wanted: bool) -> Session:
    def change(row: McpSession) -> None:
        uris = _uris(row) | {uri} if wanted else _uris(row) - {uri}
        if wanted and (len(uris) > MAX_SUBSCRIPTIONS or len(uri) > MAX_URI_LENGTH):
            raise too_many_subscriptions()
        row.subscriptions = msgspec.json.encode(uris).decode()

    return _change(session, change)


def too_many_subscriptions() -> wire.RpcError:
    limits = f"at most {MAX_SUBSCRIPTIONS:,} resources, with URIs of up to {MAX_URI_LENGTH:,} characters"
    return wire.RpcError(wire.INVALID_PARAMS, f"A client can subscribe to {limits}.")


def forget_idle() -> None:
    McpSession.unscoped.filter(active_at__lt=database_now() - IDLE_LIFE).delete()


def _change(session: Session, change: Callable[[McpSession], None]) -> Session:
    with transaction.atomic():
        row = McpSession.unscoped.select_for_update().filter(pk=session.id).first()
        if row is None:
            raise ended()
        change(row)
        row.revision += 1
        row.save()
    return _session(row)


def _owner(caller: Caller, mount: str | None) -> str:
    return f"{caller.principal.agent_id} {caller.principal.subject_key} {mount or ''}"


def _read(ids: set[str]) -> dict[str, Session]:
    rows = McpSession.unscoped.in_bulk(ids)
    cutoff = time.time() - _TOUCH_SECONDS
    if untouched := [id_ for id_, row in rows.items() if row.active_at.timestamp() < cutoff]:
        McpSession.unscoped.filter(pk__in=untouched).update(active_at=database_now())
    return {id_: _session(row) for id_, row in rows.items()}


def _uris(row: McpSession) -> frozenset[str]:
    return msgspec.json.decode(row.subscriptions, type=frozenset[str])


def _session(row: McpSession) -> Session:
    client = replace(msgspec.json.decode(row.client, type=Client), log_level=row.log_level or None)
    return Session(row.id, row.owner, client, _uris(row), row.stream, row.revision, time.monotonic())
