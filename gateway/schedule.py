"""How often each background task runs, in seconds. Celery's beat and the embedded runner both follow it."""

SCHEDULE = {
    "gateway.tasks.close_sessions": 1.0,
    "gateway.tasks.reconcile": 1.0,
    "gateway.tasks.prune_feed": 20.0,
    "gateway.tasks.forget_lost_calls": 3600.0,
    "gateway.tasks.forget_backend_sessions": 3600.0,
    "gateway.tasks.forget_ended_approvals": 600.0,
    "gateway.tasks.forget_void_grants": 10.0,
    "gateway.tasks.sign_revocations": 1.0,
    "gateway.tasks.forget_expired_assertions": 600.0,
    "gateway.tasks.forget_mcp_leftovers": 60.0,
    "gateway.tasks.forget_resource_addresses": 600.0,
}
