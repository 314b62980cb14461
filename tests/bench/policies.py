"""Three budgets, a rate and 50 rules. All are enforced, bind the agent and let its calls pass."""

LIMITS = [
    {"kind": "budget", "per": "tenant", "period": "month", "max_usd": 1_000_000},
    {"kind": "budget", "per": "agent", "period": "day", "max_usd": 100_000},
    {"kind": "budget", "per": "session", "max_tokens": 2_000_000},
    {"kind": "rate", "per": "agent", "max_requests": 10_000_000},
]
AMOUNT = {"type": "object", "properties": {"amount": {"type": "number", "maximum": 500}}}
RULES = [
    *({"kind": "models", "allow": ["*"], "deny": [f"retired-{n}-*", f"*-preview-{n}"]} for n in range(20)),
    *({"kind": "tools", "deny": [f"*__delete_{n}_*"], "proposed": True} for n in range(15)),
    *(
        {"kind": "arguments", "tools": [f"*refund_{n}"], "schema": AMOUNT, "proposed": True}
        for n in range(10)
    ),
    {"kind": "mission", "intents": {"read": ["*get_*"], "write": ["*put_*"]}, "allow": ["read"]},
    {"kind": "loop"},
    {"kind": "guardrail", "action": "block", "detectors": ["credentials"]},
    {"kind": "guardrail", "action": "mask", "detectors": ["card", "us_ssn"]},
    {"kind": "guardrail", "action": "mask", "patterns": {"customer": r"CUST-\d{8}"}},
]
POLICIES = [policy | {"name": f"{policy['kind']}-{n}"} for n, policy in enumerate(LIMITS + RULES)]
