"""Opens a session, inside the batch of the entry that needs it."""

from gateway.journal.attempts import (
    store_roles,
)
from gateway.journal.batch import Batch
from gateway.journal.content import plain_piece
from gateway.journal.heads import Head, LockedSession
from gateway.journal.ids import new_id
from gateway.receipts.events import (
    UNLINKED,
    SessionOpened,
)
from tenants.snapshot import EvidenceKeys, Principal


def open_session(
    batch: Batch,
    keys: EvidenceKeys,
    principal: Principal,
    *,
    session_id: str | None = None,
    name: str | None = None,
    name_key: str = "",
    previous_id: str | None = None,
    generation: int = 0,
) -> LockedSession:
    session_id = session_id or new_id()
    head = Head(
        id=session_id,
        tenant_id=keys.tenant_id,
        agent_id=principal.agent_id,
        subject_key=principal.subject_key,
        name=name or session_id,
        name_key=name_key,
        generation=generation,
        previous_id=previous_id,
        secret=batch.new_secret(),
    )
    session = batch.add_session(keys, head)
    opened = SessionOpened(*UNLINKED, keys.tenant, session_id, principal.agent, name, previous_id)
    if principal.subject:
        opened.subject = principal.subject_key
        opened.content = store_roles(session, {"subject": plain_piece(principal.subject)})
    session.append(opened, batch.time)
    return session
