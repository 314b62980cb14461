"""What goes into an archive: the keys, a bundle for each receipt, and a manifest of every session."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec
from django.db.models import QuerySet
from django.utils import timezone

from controlplane.archives import zip_format
from controlplane.archives.storage import MAX_BYTES, ClaimLost, Section, Store, TooLarge
from controlplane.archives.tables import Archive
from controlplane.dashboard.downloads import bundle_name, keys_name
from controlplane.dashboard.filters import agent_ids
from controlplane.periods import first_id_after, first_id_of
from gateway.journal.reading import iter_bundle, next_chunk
from gateway.models import Session
from tenants.models import Agent, SigningKey

MAX_SESSIONS = 1_000_000
MAX_TRIES = 5
SESSIONS_PER_STEP = 200

_encode = msgspec.json.encode


def build(archive: Archive, deadline: float) -> None:
    """Go on with a claimed archive for at least one step, and until time.monotonic() passes `deadline`."""
    store = Store(archive)
    with suppress(ClaimLost):
        if archive.tries > MAX_TRIES:
            store.update(
                state=Archive.State.FAILED, error="Building kept failing. The server's log says why."
            )
            return
        try:
            store.drop_unsaved()
            builder = _Builder(archive, store)
            while builder.step(deadline) and time.monotonic() < deadline:
                pass
        except TooLarge:
            limits = f"An archive holds at most {MAX_SESSIONS:,} sessions and {MAX_BYTES // 1024**3} GiB."
            store.update(state=Archive.State.FAILED, error=f"{limits} Choose fewer days, or one agent.")
        store.update(claimed_until=timezone.now())


class _Builder:
    def __init__(self, archive: Archive, store: Store) -> None:
        self._archive, self._store, self._at = archive, store, store.at
        self._manifest = bytearray()

    def step(self, deadline: float) -> bool:
        """Add some sessions and save. False once the archive is ready."""
        archive = self._archive
        if archive.sessions is None:
            self._begin()
        sessions = list(self._remaining().select_related("receipt").defer("histories")[:SESSIONS_PER_STEP])
        agents = dict(Agent.of(archive.tenant).values_list("id", "name"))
        for session in sessions:
            self._add_session(session, agents.get(session.agent_id))
            if time.monotonic() > deadline:
                break
        self._pack_manifest()
        if not sessions:
            self._finish()
        self._store.save(
            state=Archive.State.BUILDING if sessions else Archive.State.READY,
            sessions=max(archive.sessions or 0, archive.done) if sessions else archive.done,
            bundles=archive.bundles,
            without_receipt=archive.without_receipt,
        )
        return bool(sessions)

    def _remaining(self) -> QuerySet[Session]:
        archive = self._archive
        # Its own id marks the moment of asking, so that it ends however busy the tenant is.
        sessions = Session.of(archive.tenant).filter(id__lt=min(first_id_after(archive.until), archive.id))
        if archive.agent:
            sessions = sessions.filter(agent__in=agent_ids(archive.tenant, archive.agent))
        if self._at.last_id:
            return sessions.filter(id__gt=UUID(self._at.last_id)).order_by("id")
        return sessions.filter(id__gte=first_id_of(archive.since)).order_by("id")

    def _begin(self) -> None:
        archive = self._archive
        archive.sessions = self._remaining().values("id")[: MAX_SESSIONS + 1].count()
        if archive.sessions > MAX_SESSIONS:
            raise TooLarge
        about = {
            "version": 1,
            "tenant": archive.tenant.slug,
            "since": archive.since,
            "until": archive.until,
            "agent": archive.agent or None,
            "content": archive.content,
            "requested_at": archive.requested_at,
            "keys": keys_name(archive.tenant),
        }
        self._store.add(Section.MANIFEST, self._at.manifest.header())
        self._manifest += _encode(about).removesuffix(b"}") + b',"sessions":['

    def _add_session(self, session: Session, agent: str | None) -> None:
        """`agent` is None if the session's row was altered to name none of the tenant's."""
        archive = self._archive
        entry: dict[str, Any] = {
            "id": session.id,
            "name": None if session.is_one_shot else session.name,
            "agent": agent,
            "opened_at": session.opened_at,
            "state": session.state,
            "bundle": None,
            "complete": None,
        }
        self._manifest += b",\n" if archive.done else b"\n"
        if session.state != Session.State.QUARANTINED and (receipt := getattr(session, "receipt", None)):
            entry |= {"bundle": f"bundles/{bundle_name(session)}", "complete": receipt.complete}
            self._add_file(entry["bundle"], receipt.issued_at, iter_bundle(session, content=archive.content))
            archive.bundles += 1
        else:
            archive.without_receipt += 1
        self._manifest += _encode(entry)
        self._at.last_id = str(session.id)

    def _add_file(self, name: str, modified: datetime, parts: Iterator[bytes]) -> None:
        member, offset = zip_format.Member(name, modified), self._at.sizes[Section.FILES]
        self._store.add(Section.FILES, member.header())
        while chunk := next_chunk(parts):
            self._store.add(Section.FILES, member.pack(chunk))
            if member.size > MAX_BYTES:
                raise TooLarge
        self._store.add(Section.FILES, member.trailer())
        self._list(member, offset)

    def _list(self, member: zip_format.Member, offset: int) -> None:
        self._store.add(Section.DIRECTORY, member.listing(offset))
        self._at.files += 1

    def _pack_manifest(self) -> None:
        self._store.add(Section.MANIFEST, self._at.manifest.pack(bytes(self._manifest)))
        self._manifest.clear()

    def _finish(self) -> None:
        archive, at = self._archive, self._at
        # Last, so that they include a key that was made while the archive was being built.
        keys = SigningKey.jwks(archive.tenant, SigningKey.Purpose.RECEIPT)
        self._add_file(keys_name(archive.tenant), archive.requested_at, iter([_encode(keys)]))
        self._manifest += b'\n],"bundles":%d,"without_receipt":%d}\n' % (
            archive.bundles,
            archive.without_receipt,
        )
        self._pack_manifest()
        self._store.add(Section.MANIFEST, at.manifest.trailer())
        self._list(at.manifest, at.sizes[Section.FILES])
        offset = at.sizes[Section.FILES] + at.sizes[Section.MANIFEST]
        self._store.add(Section.DIRECTORY, zip_format.ending(at.files, at.sizes[Section.DIRECTORY], offset))
