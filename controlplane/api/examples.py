"""Request bodies for the schema and the reference page, by operation. In this order, each is accepted."""

from typing import Any

BODIES: dict[str, dict[str, Any]] = {
    "backends_create": {
        "name": "provider",
        "kind": "openai",
        "url": "https://llm.example.com/v1",
        "api_key": "PROVIDER_KEY",
    },
    "backends_partial_update": {"api_key": "NEW_PROVIDER_KEY"},
    "models_create": {"name": "small", "targets": [{"backend": "provider", "model": "gpt-4o-mini"}]},
    "models_partial_update": {"price": {"input": 0.15, "output": 0.6}},
    "agents_create": {"name": "helpdesk"},
    "agents_partial_update": {"team": "support"},
    "agent_keys_create": {"agent": "helpdesk"},
    "agent_keys_rotate_create": {"overlap_seconds": 3600},
    "policies_create": {"name": "daily", "kind": "budget", "per": "agent", "period": "day", "max_usd": 25},
    "policies_partial_update": {"mode": "observe"},
    "policies_top_ups_create": {"holder": "helpdesk", "max_usd": 50, "expires_at": "2040-01-01T00:00:00Z"},
    "issuers_create": {
        "name": "sso",
        "issuer": "https://id.example.com",
        "audience": "countersign",
        "agents": ["helpdesk"],
    },
    "issuers_partial_update": {"scopes": ["chat:write"]},
    "members_create": {"email": "colleague@example.com", "role": "auditor"},
    "members_partial_update": {"role": "admin"},
    "rest_keys_create": {"role": "auditor"},
    "revocations_create": {"agent": "helpdesk", "reason": "A key was leaked."},
    "suspensions_create": {"agent": "helpdesk", "reason": "It answers wrongly."},
    "tenant_partial_update": {"name": "Acme Labs"},
    "invitations_create": {"email": "newcomer@example.com", "role": "approver"},
    "webhooks_create": {"name": "alerts", "url": "https://hooks.example.com/countersign"},
    "webhooks_partial_update": {"format": "slack"},
    "webhooks_rotate_create": {"overlap_hours": 1},
    "archives_create": {"since": "2025-01-01", "until": "2025-03-31"},
    "policy_trials_run": {"name": "draft", "kind": "budget", "per": "session", "max_turns": 20},
    "config_apply": {"file": "tenant: acme\nagents: [{name: helpdesk}]\n", "dry_run": True},
}
