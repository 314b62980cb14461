"""At most once: the claim that a tool call commits before it leaves, and what its retries then get."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.journal.errors import Busy, Stale
from gateway.journal.sql import Sql
from gateway.refusals import Code, Refusal
from tenants.snapshot import EvidenceKeys

CLAIM_SECONDS = 24 * 3600
# Each call has a key of its own, which seals one text.
_NONCE = bytes(12)


class Claims(msgspec.Struct, frozen=True, gc=False):
    # A keyed digest of principal, tool and arguments.
    request: str
    # What a retry would repeat, each with the seconds that it lasts once the call has ended.
    marks: dict[str, int]
    # The longest that the call can run.
    run_seconds: int = 0
    # The approvals that the call spends.
    approvals: Sequence[str] = ()


class Claim(NamedTuple):
    mark: str
    request: str
    call: str
    session: str
    expires_at: int
    outcome: bytes | None = None


class Retry(Refusal):
    """The call was forwarded before. With an `outcome`, that is the answer, and this is no error."""

    first: Claim | None = None
    outcome: bytes | None = None


_COLUMNS = ", ".join(Claim._fields)
_UPSERT = (
    f"INSERT INTO gateway_claim ({_COLUMNS}) VALUES {{}} ON CONFLICT (mark) DO UPDATE SET"
    f" {', '.join(f'{name} = excluded.{name}' for name in Claim._fields[1:])}"
    # Ids sort by time. A very late outcome gives way to the call that has taken its mark since.
    " WHERE excluded.outcome IS NULL OR gateway_claim.call <= excluded.call"
)


class ClaimBook:
    """The claims of one transaction. A mark is read and taken under its own lock."""

    def __init__(self, sql: Sql, now: int, stamp: str, marks: Collection[str]) -> None:
        self._sql, self._now, self._stamp = sql, now, stamp
        self._busy = sql.lock_marks(marks)
        rows = sql.select_each(f"SELECT {_COLUMNS} FROM gateway_claim WHERE mark IN ({{}})", marks)
        self._stored = {row[0]: Claim(*row) for row in rows}
        self._changed: dict[str, Claim] = {}
        # By sealed text, so that many retries of one call share one copy of what may be 16 MiB.
        self._opened: dict[bytes, bytes | None] = {}

    def retry_of(self, keys: EvidenceKeys, claims: Claims) -> Retry | None:
        first = None
        for mark in claims.marks:
            if mark in self._busy:
                raise Busy
            claim = self._changed.get(mark) or self._stored.get(mark)
            if claim and claim.expires_at > self._now:
                if claim.request != claims.request:
                    return Retry(
                        Code.RETRY_MISMATCH,
                        "This request id or Idempotency-Key belongs to another call. Use a new one.",
                    )
                first = first or claim
        if first is None:
            return None
        if first.outcome and first.outcome not in self._opened:
            self._opened[first.outcome] = _outcome_of(self._sql, keys, first)
        return _retry(first, self._opened[first.outcome] if first.outcome else None)

    def take(self, claims: Claims, call: str, session: str) -> None:
        for mark, seconds in claims.marks.items():
            expires_at = self._now + 1 + claims.run_seconds + seconds
            self._changed[mark] = Claim(mark, claims.request, call, session, expires_at)

    def spend(self, approvals: Sequence[str]) -> None:
        """Use all of these approvals, or none and raise Stale, so that the call is decided again."""
        for number, approval in enumerate(approvals):
            if not self._sql.select(
                "UPDATE gateway_approval SET state = 'used'"
                " WHERE id = ? AND state = 'approved' AND expires_at > ? RETURNING id",
                (approval, self._stamp),
            ):
                self._restore(approvals[:number])
                raise Stale

    def answer(self, claims: Claims, call: str, session: str, key: bytes, outcome: bytes) -> None:
        sealed = AESGCM(key).encrypt(_NONCE, outcome, None)
        for mark, seconds in claims.marks.items():
            holder = self._changed.get(mark) or self._stored.get(mark)
            if holder is None or holder.call <= call:
                expires_at = self._now + 1 + seconds
                self._changed[mark] = Claim(mark, claims.request, call, session, expires_at, sealed)

    def release(self, claims: Claims, call: str) -> None:
        """The call provably did not run."""
        for mark in claims.marks:
            if self._sql.select(
                "DELETE FROM gateway_claim WHERE mark = ? AND call = ? RETURNING mark", (mark, call)
            ):
                self._stored.pop(mark, None)
        self._restore(claims.approvals)

    def write(self) -> None:
        self._sql.insert(_UPSERT, sorted(self._changed.values()))

    def _restore(self, approvals: Sequence[str]) -> None:
        for approval in approvals:
            self._sql.select(
                "UPDATE gateway_approval SET state = 'approved' WHERE id = ? AND state = 'used' RETURNING id",
                (approval,),
            )


def outcome_key(keys: EvidenceKeys, session_secret: bytes, call: str) -> bytes:
    """It comes of the session's secret, so erasing a session erases its outcomes and leaves its claims."""
    seed = session_secret + call.encode()
    return blake2b(seed, key=keys.journal_key, person=b"call outcome", digest_size=32).digest()


def retry_for(sql: Sql, keys: EvidenceKeys, first: Claim) -> Retry:
    return _retry(first, _outcome_of(sql, keys, first))


def _retry(first: Claim, outcome: bytes | None) -> Retry:
    if first.outcome is None:
        why = "and its outcome is not known: it is still running, or was cut off and may have run"
    else:
        why = "and it ran, but its outcome is no longer kept"
    retry = Retry(Code.OUTCOME_UNKNOWN, f"This call was sent before, {why}. It is not sent again.")
    retry.first, retry.outcome = first, outcome
    return retry


def _outcome_of(sql: Sql, keys: EvidenceKeys, claim: Claim) -> bytes | None:
    if claim.outcome:
        for (secret,) in sql.select("SELECT secret FROM gateway_session WHERE id = ?", (claim.session,)):
            with suppress(InvalidTag):
                return AESGCM(outcome_key(keys, secret, claim.call)).decrypt(_NONCE, claim.outcome, None)
    return None
