"""Background tasks. Each finds its work in the database, in batches, and is safe to run twice at once."""

from celery import shared_task

from gateway.feed import pruning
from gateway.identity import assertions, revocations
from gateway.journal import closing
from gateway.journal import reconcile as reconciling
from gateway.mcp import claimed, sessions
from gateway.mcp.approvals.requests import forget_ended
from gateway.mcp.catalogue import addresses
from gateway.mcp.credentials import grants
from gateway.mcp.mailbox import drop_old_mail
from gateway.mcp.upstream import sessions as backend_sessions


@shared_task
def close_sessions() -> None:
    """Close idle sessions, and sign any finished one, one-shot or named, that still lacks its receipt."""
    closing.close_idle_sessions()
    closing.sign_finished_sessions()


@shared_task
def reconcile() -> None:
    reconciling.reconcile_lost_calls()


@shared_task
def prune_feed() -> None:
    pruning.prune()


@shared_task
def forget_lost_calls() -> None:
    reconciling.forget_lost_calls()


@shared_task
def forget_ended_approvals() -> None:
    forget_ended()


@shared_task
def sign_revocations() -> None:
    revocations.sign_revocations()


@shared_task
def forget_expired_assertions() -> None:
    assertions.forget_expired()


@shared_task
def forget_void_grants() -> None:
    grants.forget_void()


@shared_task
def forget_backend_sessions() -> None:
    backend_sessions.forget_unused()


@shared_task
def forget_mcp_leftovers() -> None:
    """Messages that no worker took, expired claims and idle MCP sessions."""
    drop_old_mail()
    claimed.drop_expired()
    sessions.forget_idle()


@shared_task
def forget_resource_addresses() -> None:
    addresses.forget_old()
