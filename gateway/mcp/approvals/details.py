"""What an approver must see of a call and no event may hold. It is stored sealed."""

import msgspec

from gateway.identity.callers import Caller
from gateway.journal.content import scanner_for
from gateway.mcp.approvals.requesters import requesters_of
from gateway.mcp.tables import Approval
from gateway.mcp.wire import Json
from gateway.policy.arguments import measure
from gateway.policy.detectors import CredentialScanner
from gateway.policy.guardrails import storage_scanner
from gateway.policy.json_text import edit_scalars, encode_json
from gateway.refusals import Code, Refusal
from tenants import vault

MAX_SHOWN_CHARACTERS = 100_000


class Shown(msgspec.Struct, frozen=True):
    # Indented JSON.
    text: str
    is_redacted: bool


class Details(msgspec.Struct, frozen=True):
    subject: str
    # The addresses of those who asked, in lower case. None of them may decide.
    requesters: frozenset[str]
    # Redacted like any stored content.
    arguments: Shown
    # Less only credentials: a guardrail on results must not hide whom a call pays. Kept until the decision.
    to_decide: Shown | None


def details_of(caller: Caller, arguments: Json) -> Details:
    """Raises a Refusal for arguments that cannot be shown whole: nobody could know what they approve."""
    if measure(arguments) is None:
        raise _unshowable("they hold a number or a character that JSON cannot carry")
    plain = encode_json(arguments).decode()
    if len(plain) <= MAX_SHOWN_CHARACTERS:
        kept = _shown(plain, storage_scanner(caller))
        to_decide = _shown(plain, scanner_for(caller.snapshot.backend_keys))
        if len(to_decide.text) <= MAX_SHOWN_CHARACTERS:
            return Details(caller.principal.subject, requesters_of(caller), kept, to_decide)
    raise _unshowable(f"they take over {MAX_SHOWN_CHARACTERS:,} characters")


def _shown(plain: str, scanner: CredentialScanner) -> Shown:
    # As text, so that two keys which are both redacted stay two.
    is_suspect = scanner.finds_any(plain.encode())
    redacted = edit_scalars(plain, scanner.redact, lambda _: True) if is_suspect else plain
    return Shown(msgspec.json.format(redacted), redacted != plain)


def seal_details(row: Approval, details: Details) -> bytes:
    return vault.seal(msgspec.json.encode(details), _context(row))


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
