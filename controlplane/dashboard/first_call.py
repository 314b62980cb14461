"""The steps that an empty session list offers, with this tenant's own names in them."""

import json
import shlex

from tenants.models import Agent, ModelRoute, Tenant


def first_call_steps(tenant: Tenant, base_url: str) -> list[tuple[str, str]]:
    """Each step's sentence, and what to paste for it."""
    agent = Agent.active(tenant).order_by("id").first() or "AGENT"
    model = ModelRoute.active(tenant).exclude(name__contains="*").order_by("id").first() or "MODEL"
    body = json.dumps({"model": str(model), "messages": [{"role": "user", "content": "Hello"}]})
    curl = [
        f"curl {shlex.quote(f'{base_url}/chat/completions')}",
        '-H "Authorization: Bearer $COUNTERSIGN_KEY"',
        '-H "X-Countersign-Session: first-try"',
        '-H "Content-Type: application/json"',
        f"-d {shlex.quote(body)}",
    ]
    return [
        ("Give any OpenAI-compatible client this base URL.", base_url),
        (
            "Give it an agent key as its API key. On the server, this makes a new one.",
            f"export COUNTERSIGN_KEY=$(countersign key create --tenant {tenant.slug} --agent {agent})",
        ),
        (
            "Make a call, and reload this page. Calls that name the same session share one receipt.",
            " \\\n  ".join(curl),
        ),
    ]
