"""`serve --demo`: runs one session through the real gateway, verifies its receipt, and says how to go on."""

import json
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import httpx
from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.core.management.base import OutputWrapper
from django.db import connections

from controlplane.accounts.links import create_sign_in_link
from controlplane.demo.agent import ACCEPT, SESSION, run_session
from controlplane.demo.provider import MODEL
from controlplane.demo.stand_ins import stand_ins
from controlplane.demo.tenant import SLUG, demo_tenant
from controlplane.onboarding import welcome
from controlplane.snippets import FIRST_SESSION
from controlplane.verify_command import describe
from gateway.journal.leases import database_now
from gateway.mcp.approvals.deciding import NotPending, decide
from gateway.mcp.approvals.requests import pending
from gateway.receipts.verify import Invalid
from tenants.models import Tenant, User

_REASON = "Approved by the demo itself, not by a person."


@contextmanager
def demo_running(origin: str, stdout: OutputWrapper, stderr: OutputWrapper) -> Iterator[None]:
    with stand_ins() as port, demo_tenant(port) as (owner, key):
        public = settings.COUNTERSIGN_PUBLIC_URL or origin
        link = create_sign_in_link(owner, public)

        def tour() -> None:
            try:
                verified = run_session(f"{origin}/t/{SLUG}", key, partial(_approve_as, owner))
            except (httpx.HTTPError, Invalid) as error:
                stderr.write(f"error: The demo session failed: {error}")
                return
            finally:
                connections.close_all()
            stdout.write(
                "\nThe demo's provider is a built-in stand-in, not a real model, with sample prices.\n"
                "Its tools are a stand-in shop's. Its agent has a budget of $5 a day, may not use tools\n"
                "that delete, and needs approval for a refund over $500.\n"
                f"One session has run through the gateway. Its receipt, verified:\n\n{describe(verified)}\n\n"
                + welcome(origin=public, tenant=SLUG, key=key, model=MODEL, sign_in_link=link)
                + _invitation(public, key)
            )
            stdout.flush()

        # The port is already open, so the first request waits there until the server has started.
        threading.Thread(target=tour, name="demo", daemon=True).start()
        yield


def _approve_as(owner: User) -> bool:
    """False if a visitor has changed the policy so that the owner may not."""
    tenant = Tenant.objects.get(slug=SLUG)
    try:
        for request in pending(tenant, database_now()).filter(session_name=SESSION):
            decide(owner, tenant, request.id, approve=True, reason=_REASON)
    except PermissionDenied, NotPending:
        return False
    return True


def _invitation(origin: str, key: str) -> str:
    params = {"name": "shop__refund", "arguments": {"order": 1043, "amount": 750}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return f"""
# A large refund waits for you. Sign in, run this, and decide it at {origin}/tenants/{SLUG}/approvals/
curl {shlex.quote(f"{origin}/t/{SLUG}/mcp")} \\
  -H "Authorization: Bearer {key}" -H "X-Countersign-Session: {FIRST_SESSION}" \\
  -H "Content-Type: application/json" -H "Accept: {ACCEPT}" \\
  -d {shlex.quote(body)}
"""
