"""Asks for approvals and decides them in the test process, with no server."""

import json
import re

from gateway.identity.callers import Caller
from gateway.mcp.approvals.deciding import decide
from gateway.mcp.approvals.gate import ApprovalGate
from gateway.mcp.approvals.requests import ask
from gateway.policy.findings import Findings
from tenants.actions.agents import save_agent
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.actions.members import save_member
from tenants.actions.policies import save_policy
from tenants.models import Tenant, User
from tenants.roles import COMMAND_LINE
from tenants.snapshot import load_snapshot
from tests.support.processes import eventually

TOOL = "shop__refund"
REFUND = {"amount": 900}
APPROVER, SECOND = "approver@example.com", "second@example.com"


class Desk:
    """A tenant whose refunds need one of two approvers."""

    def __init__(self, tenant):
        self.tenant, self._keys = tenant, {}
        with self.editing() as edit:
            for email in (APPROVER, SECOND):
                save_member(edit, email=email, role="approver")
            save_agent(edit, name="bot")
        self.set_policy()

    def editing(self):
        return editing(COMMAND_LINE, self.tenant)

    def set_policy(self, name="refunds", **spec):
        with self.editing() as edit:
            spec = {"tools": [TOOL], "approvers": [APPROVER, SECOND]} | spec
            return save_policy(edit, name=name, kind="approval", spec=spec)

    def caller(self, subject=""):
        if subject not in self._keys:
            with self.editing() as edit:
                self._keys[subject] = create_agent_key(edit, agent="bot", subject=subject)[0].hash
        snapshot = load_snapshot(Tenant.objects.get(pk=self.tenant.pk))
        return Caller(snapshot, snapshot.principals[self._keys[subject]], b"")

    def ask(self, arguments=REFUND, caller=None):
        """The request that a call to the tool makes or joins."""
        caller = caller or self.caller()
        policies = ApprovalGate(caller, TOOL, arguments, Findings()).policies
        request = json.dumps([caller.principal.subject_key, hash(repr(arguments))])
        (row,) = ask(caller, policies, request, TOOL, arguments, "chat").values()
        return row

    def decide(self, request_id, approve=True, reason="", by=APPROVER):
        return decide(User.objects.get(email=by), self.tenant, request_id, approve=approve, reason=reason)


def sign_in(http, link):
    """Follow a sign-in link with an httpx client. Returns the page that it leads to."""
    return http.post(link, data=_fields(http.get(link)), follow_redirects=True)


class Approver:
    """A signed-in httpx client at a tenant's approvals page."""

    def __init__(self, http, slug):
        self.http, self.path = http, f"/tenants/{slug}/approvals/"

    def waiting(self):
        return re.findall(r'id="request-(.*?)"', self.http.get(self.path).text)

    def decide(self, decision="approve", reason=""):
        """Wait for the one request, and decide it."""
        (request_id,) = eventually(self.waiting)
        form = _fields(self.http.get(self.path)) | {"decision": decision, "reason": reason}
        assert self.http.post(f"{self.path}{request_id}/", data=form).status_code == 302
        return request_id


def _fields(page):
    return dict(re.findall(r'name="(\w+)" value="([^"]*)"', page.text))
