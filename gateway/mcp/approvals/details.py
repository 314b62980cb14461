"""What an approver must see of a call and no event may hold. It is stored sealed."""

import msgspec

from gateway.identity.callers import Caller
from gateway.journal.content import plain_piece, redacted_piece
from gateway.mcp.tables import Approval
from gateway.mcp.wire import Json
from gateway.policy.arguments import measure
from gateway.policy.guardrails import storage_scanner
from gateway.refusals import Code, Refusal
from tenants import vault

MAX_SHOWN_CHARACTERS = 100_000


class Details(msgspec.Struct, frozen=True):
    subject: str
    # Indented JSON.
    arguments: str
    is_redacted: bool
    # The addresses of those who asked, in lower case. None of them may decide.
    requesters: frozenset[str]


def details_of(caller: Caller, arguments: Json) -> Details:
    """Raises a Refusal for arguments that cannot be shown whole: nobody could know what they approve."""
    if measure(arguments) is None:
        raise _unshowable("they hold a number or a character that JSON cannot carry")
    plain = plain_piece(arguments).data
    # No character takes more than six bytes, so this spares the scan of what cannot fit.
    if len(plain) <= 6 * MAX_SHOWN_CHARACTERS:
        redacted = redacted_piece(arguments, storage_scanner(caller)).data
        text = msgspec.json.format(redacted).decode()
        if len(text) <= MAX_SHOWN_CHARACTERS:
            return Details(caller.principal.subject, text, redacted != plain, _requesters(caller))
    raise _unshowable(f"they take over {MAX_SHOWN_CHARACTERS:,} characters")


def seal_details(row: Approval, details: Details) -> None:
    row.sealed = vault.seal(msgspec.json.encode(details), _context(row))


def open_details(row: Approval) -> Details | None:
    """None once they have been dropped."""
    if row.sealed is None:
        return None
    return msgspec.json.decode(vault.unseal(row.sealed, _context(row)), type=Details)


def _context(row: Approval) -> str:
    return f"approval {row.id} of request {row.request} of tenant {row.tenant_id}"


def _unshowable(why: str) -> Refusal:
    message = f"This call needs a person's approval, and its arguments cannot be shown to one: {why}."
    return Refusal(Code.INVALID_ARGUMENTS, f"{message} Send smaller or plainer ones.")


def _requesters(caller: Caller) -> frozenset[str]:
    """The subject, those who act for it, and the subject of any key that the credential came of."""
    by_key = caller.snapshot.principals_by_key_id
    keys = caller.credential.keys if caller.credential else ()
    names = [
        caller.principal.subject,
        *(caller.token.actors if caller.token else ()),
        *(by_key[key].subject for key in keys if key in by_key),
    ]
    # An issuer's subjects are called ISSUER:SUBJECT.
    return frozenset(name.rpartition(":")[2].strip().lower() for name in names if name)
