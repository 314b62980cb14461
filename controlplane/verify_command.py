"""`countersign verify`. It loads no settings and no database."""

import argparse
import json
import sys
from decimal import Decimal
from pathlib import Path

import msgspec

from gateway.receipts.receipt import Approval
from gateway.receipts.verify import Invalid, UnusableKeys, Verified, VerifiedRevocation, load_keys, verify_any

VALID, INVALID, WRONG_CALL, INCOMPLETE = 0, 1, 2, 3
MAX_FILE_BYTES = 2 * 1024**3


def run(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="countersign verify",
        description="Check a bundle offline, against keys that you trust.",
        epilog="Exit status: 0 valid, 1 invalid, 2 wrong call, 3 valid but incomplete.",
    )
    parser.add_argument(
        "bundle", type=Path, metavar="BUNDLE", help="a bundle, or a session's or revocation's receipt"
    )
    parser.add_argument(
        "--keys", type=Path, required=True, metavar="JWKS_FILE", help="the tenant's receipt keys"
    )
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    options = parser.parse_args(arguments)
    try:
        keys = load_keys(_read(options.keys))
        verified = verify_any(_read(options.bundle), keys)
    except OSError as error:
        print(f"error: Cannot read {error.filename}: {error.strerror}.", file=sys.stderr)
        return WRONG_CALL
    except UnusableKeys as error:
        print(f"error: Cannot use {options.keys} as keys. {_printable(str(error))}", file=sys.stderr)
        return WRONG_CALL
    except Invalid as error:
        verdict = {"valid": False, "reason": error.reason, "message": str(error)}
        print(json.dumps(verdict) if options.json else f"INVALID ({error.reason}): {_printable(str(error))}")
        return INVALID
    complete = isinstance(verified, VerifiedRevocation) or verified.receipt.complete
    if options.json:
        print(json.dumps({"valid": True, "complete": complete, **msgspec.to_builtins(verified)}))
    else:
        print(describe(verified))
    return VALID if complete else INCOMPLETE


def describe(verified: Verified | VerifiedRevocation) -> str:
    if isinstance(verified, VerifiedRevocation):
        return _describe_revocation(verified)
    receipt, usage = verified.receipt, verified.receipt.usage
    cost = f"${Decimal(usage.cost_usd_nanos).scaleb(-9).normalize():f}"
    if usage.unpriced:
        cost += ", plus calls with no known price"
    rows = {
        "Tenant": receipt.tenant,
        "Agent": receipt.agent,
        "Session": f"{receipt.session_name} ({receipt.session})" if receipt.session_name else receipt.session,
        "Time": f"{receipt.opened_at} to {receipt.closed_at} ({receipt.stop_reason})",
        "Model calls": f"{receipt.model_calls}, and {receipt.refused_calls} refused",
        "Tool calls": f"{receipt.tool_calls.allowed} allowed, and {receipt.tool_calls.blocked} blocked",
        "Tokens": f"{usage.input_tokens} input, {usage.cached_input_tokens} cached, "
        f"{usage.cache_write_tokens} cache writes, {usage.output_tokens} output",
        "Cost": cost + (" (includes estimates)" if usage.estimated else ""),
        "Signed by": verified.kid,
        "Checked": f"signature, {receipt.chain.events} events, totals, "
        f"{verified.content_checked} pieces of content ({verified.content_withheld} withheld)"
        if verified.events_checked
        else "the signature only, since this is a receipt without its bundle",
    }
    verdict = "VALID" if receipt.complete else "VALID BUT INCOMPLETE: some call's outcome is unknown"
    decisions = [(each.decision.capitalize(), _describe_approval(each)) for each in receipt.approvals]
    return _table(verdict, [*rows.items(), *decisions])


def _describe_approval(approval: Approval) -> str:
    why = f': "{approval.reason}"' if approval.reason else ""
    who = f"{approval.by} (address not confirmed)" if approval.unconfirmed else approval.by
    return f"{approval.tool}, by {who} at {approval.at}, for the policy {approval.policy}{why}"


def _describe_revocation(verified: VerifiedRevocation) -> str:
    revoked = verified.revocation
    rows = {
        "Tenant": revoked.tenant,
        "Revoked": f"{revoked.kind} {revoked.target}" + (revoked.issuer and f" of {revoked.issuer}"),
        "With keys": ", ".join(map(str, revoked.keys)),
        "By": revoked.by,
        "Time": revoked.revoked_at,
        "Signed by": verified.kid,
    }
    return _table("VALID REVOCATION", [(label, value) for label, value in rows.items() if value])


def _table(verdict: str, rows: list[tuple[str, str]]) -> str:
    return "\n".join([verdict, *(f"  {_printable(label):<12} {_printable(value)}" for label, value in rows)])


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise OSError(None, "it is over the limit of 2 GiB", path)
    return path.read_bytes()


def _printable(text: str) -> str:
    """A file's text must not steer the auditor's terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
