"""Who may use each URL, written apart from the code that decides it. A URL with no rule fails the tests."""

from typing import NamedTuple

from django.urls import URLResolver, get_resolver, reverse

ADMINS = frozenset({"owner", "admin"})
CONTENT = ADMINS | {"auditor"}
READERS = CONTENT | {"approver"}
EVERYONE = READERS | {"member"}
KEY_MAKERS = ADMINS | {"member"}
# A visitor needs no account, or needs one and no tenant.
PUBLIC, SIGNED_IN = "public", "signed in"


class Rule(NamedTuple):
    # The roles that may GET it, and those that may use its other methods. None where it has no such method.
    read: frozenset[str] | str | None
    write: frozenset[str] | str | None = None
    # The furnished objects that its path names, after the tenant.
    of: tuple[str, ...] = ()


def _editor(listing, noun, of):
    return {
        listing: Rule(READERS),
        f"new_{noun}": Rule(ADMINS, ADMINS),
        noun: Rule(READERS, ADMINS, (of,)),
        f"remove_{noun}": Rule(ADMINS, ADMINS, (of,)),
    }


def _resource(name, of, write=ADMINS, *, detail_write=ADMINS):
    return {
        f"api-{name}-list": Rule(READERS, write),
        f"api-{name}-detail": Rule(READERS, write and detail_write, (of,)),
    }


def _action(roles, *of):
    return Rule(None, roles, of)


PAGES = {
    "tenant": Rule(EVERYONE),
    "start": Rule(READERS, ADMINS),
    "overview": Rule(EVERYONE),
    "usage": Rule(EVERYONE),
    "usage_csv": Rule(EVERYONE),
    "budgets": Rule(READERS),
    "sessions": Rule(EVERYONE),
    "session": Rule(READERS, of=("session",)),
    "close_session": _action(ADMINS, "open session"),
    "stop_session": _action(ADMINS, "open session"),
    "receipt": Rule(READERS, of=("session",)),
    "bundle": Rule(READERS, of=("session",)),
    "piece": Rule(CONTENT, of=("session", "piece")),
    "receipts": Rule(READERS),
    "receipt_keys": Rule(EVERYONE),
    "archives": Rule(READERS, READERS),
    "archive_file": Rule(READERS, of=("archive",)),
    # The auditor asked for this one.
    "delete_archive": _action(CONTENT, "archive"),
    "content_reads": Rule(READERS),
    "approvals": Rule(EVERYONE),
    "decided_approvals": Rule(EVERYONE),
    "accepted_tools": Rule(READERS),
    "approval": Rule(READERS, frozenset({"approver"}), ("approval",)),
    "withdraw_approval": _action(ADMINS | {"approver"}, "granted approval"),
    "tools": Rule(READERS),
    "backend_tools": Rule(READERS, of=("tool backend",)),
    "tool_version": Rule(READERS, of=("tool backend", "tool version")),
    "accept_tools": _action(ADMINS, "tool backend"),
    "withdraw_tools": _action(ADMINS, "tool backend"),
    **_editor("backends", "backend", "backend"),
    "test_backend": _action(ADMINS, "backend"),
    "consent": Rule(ADMINS, ADMINS, ("consent backend",)),
    "consent_callback": Rule(ADMINS, of=("consent backend",)),
    "consent_disconnect": _action(ADMINS, "consent backend"),
    "consent_client": Rule(PUBLIC, of=("consent backend",)),
    **_editor("models", "model", "model"),
    "catalogue_prices": Rule(READERS),
    **_editor("agents", "agent", "agent"),
    **_editor("policies", "policy", "policy"),
    **_editor("issuers", "issuer", "issuer"),
    **_editor("webhooks", "webhook", "webhook"),
    "rotate_webhook": Rule(ADMINS, ADMINS, ("webhook",)),
    "test_webhook": _action(ADMINS, "webhook"),
    "deliveries": Rule(READERS),
    "delivery": Rule(READERS, of=("delivery",)),
    "resend_delivery": _action(ADMINS, "delivery"),
    **_editor("members", "member", "member"),
    "remove_invitation": Rule(ADMINS, ADMINS, ("invitation",)),
    "leave_tenant": Rule(EVERYONE, EVERYONE),
    "keys": Rule(EVERYONE),
    "new_key": Rule(ADMINS, ADMINS),
    "rotate_key": Rule(ADMINS, ADMINS, ("key",)),
    "remove_key": Rule(ADMINS, ADMINS, ("key",)),
    "rest_keys": Rule(READERS),
    "new_rest_key": Rule(ADMINS, ADMINS),
    "remove_rest_key": Rule(ADMINS, ADMINS, ("rest key",)),
    "my_keys": Rule(EVERYONE),
    "new_my_key": Rule(KEY_MAKERS, KEY_MAKERS),
    "remove_my_key": Rule(frozenset({"member"}), frozenset({"member"}), ("own key",)),
    "suggestions": Rule(EVERYONE),
    "revocations": Rule(READERS),
    "new_revocation": Rule(ADMINS, ADMINS),
    "revocation_receipt": Rule(READERS, of=("revocation",)),
    "changes": Rule(READERS),
    "change": Rule(READERS, of=("change",)),
    "settings": Rule(READERS, ADMINS),
    "export_config": Rule(READERS),
    "suspend_tenant": _action(ADMINS),
    "resume_tenant": _action(ADMINS),
    "suspend_agent": _action(ADMINS, "agent"),
    "resume_agent": _action(ADMINS, "agent"),
}

REST = {
    "api-tenant": Rule(READERS, ADMINS),
    "api-config": Rule(READERS),
    "api-config-apply": _action(ADMINS),
    **_resource("backends", "backend"),
    "api-backends-test": _action(ADMINS, "backend"),
    **_resource("models", "model"),
    **_resource("agents", "agent"),
    **_resource("members", "member"),
    **_resource("invitations", "invitation"),
    **_resource("agent-keys", "key"),
    "api-agent-keys-rotate": _action(ADMINS, "key"),
    **_resource("rest-keys", "rest key"),
    **_resource("signing-keys", "signing key", None),
    **_resource("issuers", "issuer"),
    **_resource("revocations", "revocation", detail_write=None),
    **_resource("suspensions", "suspension"),
    **_resource("policies", "policy"),
    "api-policies-top-ups": _action(ADMINS, "policy"),
    "api-policy-trials": _action(ADMINS),
    "api-policy-templates": Rule(READERS),
    "api-usage-list": Rule(READERS),
    "api-usage-csv": Rule(READERS),
    **_resource("backend-health", "backend", None),
    **_resource("ledgers", "ledger", None),
    **_resource("alerts", "alert", None),
    **_resource("approvals", "approval", None),
    "api-approvals-withdraw": _action(ADMINS, "granted approval"),
    **_resource("tool-backends", "tool backend", None),
    **_resource("tool-versions", "tool version", None),
    "api-tool-versions-accept": _action(ADMINS, "tool version"),
    "api-tool-versions-withdraw": _action(ADMINS, "tool version"),
    **_resource("webhooks", "webhook"),
    "api-webhooks-rotate": _action(ADMINS, "webhook"),
    "api-webhooks-test": _action(ADMINS, "webhook"),
    **_resource("webhook-deliveries", "delivery", None),
    "api-webhook-deliveries-resend": _action(ADMINS, "delivery"),
    **_resource("changes", "change", None),
    **_resource("sessions", "session", None),
    "api-sessions-bundle": Rule(READERS, of=("session",)),
    "api-sessions-events": Rule(READERS, of=("session",)),
    "api-sessions-close": _action(ADMINS, "open session"),
    "api-sessions-stop": _action(ADMINS, "open session"),
    **_resource("receipts", "session", None),
    **_resource("archives", "archive", READERS),
    "api-archives-download": Rule(READERS, of=("archive",)),
    **_resource("content-reads", "content read", None),
}

SOCKETS = {"live": Rule(EVERYONE), "live_session": Rule(READERS, of=("session",))}

OUTSIDE_TENANTS = {
    **dict.fromkeys(
        [
            *("account_login", "account_logout", "account_signup", "account_inactive"),
            *("account_reset_password", "mfa_login_webauthn", "mfa_authenticate", "sign_in_link"),
            *("invitation", "mfa_list_webauthn", "api-schema", "api-docs", "api-unknown"),
        ],
        Rule(PUBLIC, PUBLIC),
    ),
    **dict.fromkeys(["sso", "sso_callback"], Rule(PUBLIC, PUBLIC, ("provider",))),
    **dict.fromkeys(
        [
            *("home", "mfa_index", "account_set_password", "account_change_password"),
            *("account_reauthenticate", "mfa_reauthenticate", "mfa_reauthenticate_webauthn"),
            *("mfa_activate_totp", "mfa_deactivate_totp", "mfa_view_recovery_codes"),
            *("mfa_generate_recovery_codes", "mfa_add_webauthn"),
        ],
        Rule(SIGNED_IN, SIGNED_IN),
    ),
    "mfa_remove_webauthn": Rule(SIGNED_IN, SIGNED_IN, ("passkey",)),
}


def url_patterns(patterns=None, namespace=None):
    """Every URL of the project, with its namespace."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(pattern, URLResolver):
            yield from url_patterns(pattern.url_patterns, pattern.namespace or namespace)
        else:
            yield pattern, namespace


def address(name, rule, names, tenant="acme"):
    return reverse(name, args=[tenant, *(names[each] for each in rule.of)])
