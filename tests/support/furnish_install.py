"""Furnishes an install, and prints what its visitors need: `python -m tests.support.furnish_install`.

The arguments are the origin that it may call, a number of past sessions, and the mark for users' texts.
"""

import json
import sys

import django

# Pages that a URL's name alone does not reach.
VARIANTS = {
    "overview": ["period=24h", "period=90d", "by=model&period=90d", "by=tool&period=30d"],
    "usage": ["by=agent", "by=tool"],
    "sessions": [
        *("agent=on-call", "state=open", "refused=true", "subject=member@example.com"),
        *("name=ticket-1", "name=nowhere", "agent=support-bot&refused=true&name=7"),
    ],
    "receipts": ["agent=on-call", "complete=false"],
    "new_policy": ["kind=budget", "kind=approval", "kind=guardrail"],
    "api-sessions-list": ["agent=on-call", "name=nowhere", "refused=true"],
    "api-receipts-list": ["agent=on-call", "complete=false"],
}


def main(origin, sessions, mark):
    from django.conf import settings
    from django.db import connection
    from django.test.utils import CaptureQueriesContext
    from django.urls import reverse

    from controlplane.admin.site import site
    from controlplane.bootstrap import prepare_database
    from gateway.models import Event, Session
    from tenants.actions.editing import editing
    from tenants.actions.members import save_member
    from tenants.actions.tenants import create_tenant
    from tenants.models import User
    from tenants.roles import COMMAND_LINE
    from tests.support.access_rules import EVERYONE, PAGES, PUBLIC, REST, address
    from tests.support.furnished import furnish, signed_in_as

    prepare_database()
    furnished = furnish(origin, sessions=int(sessions), mark=mark)
    with editing(COMMAND_LINE, create_tenant(COMMAND_LINE, slug="empty")) as edit:
        save_member(edit, email="owner@example.com", role="owner")
    User.objects.create_user("operator@example.com", is_operator=True)
    clients = {who: signed_in_as(who) for who in ("owner", "approver", "member", "operator")}
    cookie = settings.SESSION_COOKIE_NAME
    headers = {who: {"Cookie": f"{cookie}={each.cookies[cookie].value}"} for who, each in clients.items()}
    headers["script"] = {"Authorization": f"Bearer {furnished.rest_keys['owner']}"}

    def visits():
        for name, rule in (PAGES | REST).items():
            if rule.read in (None, PUBLIC) or name == "consent_callback":
                continue
            who = "script" if name in REST else "owner" if "owner" in rule.read else min(rule.read)
            url = address(name, rule, furnished.names)
            yield name, url, who
            yield from ((f"{name}?{query}", f"{url}?{query}", who) for query in VARIANTS.get(name, ()))
            if name in PAGES and rule.read == EVERYONE:
                yield f"{name} as a member", url, "member"
            if name in PAGES and who == "owner" and not rule.of:
                yield f"{name} when empty", address(name, rule, {}, "empty"), who
        yield "approval as its approver", address("approval", PAGES["approval"], furnished.names), "approver"
        yield "admin", reverse("admin:index"), "operator"
        for options in (model._meta for model in site._registry):
            url = reverse(f"admin:{options.app_label}_{options.model_name}_changelist")
            yield f"admin {options.label_lower}", url, "operator"

    def tried(title, url, who):
        client = clients.get(who, clients["owner"])
        # The first may fill a cache.
        for _ in range(2):
            with CaptureQueriesContext(connection) as queries:
                answer = client.get(url, headers=headers[who], follow=True)
        assert answer.status_code == 200, (title, answer.status_code)
        is_page = "html" in answer["Content-Type"] and b"<html" in answer.content
        return {"title": title, "url": url, "who": who, "queries": len(queries), "is_page": is_page}

    counts = {"sessions": Session.unscoped.count(), "events": Event.unscoped.count()}
    found = [tried(*visit) for visit in visits()]
    print(json.dumps(counts | {"visits": found, "headers": headers, "agent_key": furnished.agent_key}))


if __name__ == "__main__":
    django.setup()
    main(*sys.argv[1:])
