"""`serve --demo`: runs one session through the real gateway, verifies its receipt, and says how to go on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from django.conf import settings
from django.core.management.base import OutputWrapper

from controlplane.accounts.links import create_sign_in_link
from controlplane.demo.provider import MODEL, stand_in_provider
from controlplane.demo.tenant import SLUG, demo_tenant
from controlplane.onboarding import welcome
from controlplane.verify_command import describe
from gateway.receipts.verify import Invalid, Verified, load_keys, verify

_SESSION = "demo-tour"
_TOOLS = [
    {"type": "function", "function": {"name": "latest_order", "description": "Look up the latest order."}}
]


@contextmanager
def demo_running(origin: str, stdout: OutputWrapper, stderr: OutputWrapper) -> Iterator[None]:
    with stand_in_provider() as port, demo_tenant(port) as (owner, key):
        public = settings.COUNTERSIGN_PUBLIC_URL or origin
        link = create_sign_in_link(owner, public)

        def tour() -> None:
            try:
                verified = _run_session(f"{origin}/t/{SLUG}", key)
            except (httpx.HTTPError, Invalid) as error:
                stderr.write(f"error: The demo session failed: {error}")
                return
            stdout.write(
                "\nThe demo's provider is a built-in stand-in, not a real model, with sample prices.\n"
                "Its agent has a budget of $5 a day, and may not use tools that delete.\n"
                f"One session has run through the gateway. Its receipt, verified:\n\n{describe(verified)}\n\n"
                + welcome(origin=public, tenant=SLUG, key=key, model=MODEL, sign_in_link=link)
            )
            stdout.flush()

        # The port is already open, so the first request waits there until the server has started.
        threading.Thread(target=tour, name="demo", daemon=True).start()
        yield


def _run_session(base_url: str, key: str) -> Verified:
    headers = {"Authorization": f"Bearer {key}", "X-Countersign-Session": _SESSION}
    with httpx.Client(base_url=base_url, headers=headers, timeout=60, trust_env=False) as client:
        messages: list[dict[str, Any]] = [
            {"role": "system", "content": "You help customers with their orders."},
            {"role": "user", "content": "Where is my order?"},
        ]
        request = {"model": MODEL, "messages": messages, "tools": _TOOLS}
        asking = (
            client.post("/v1/chat/completions", json=request)
            .raise_for_status()
            .json()["choices"][0]["message"]
        )
        result = {
            "role": "tool",
            "tool_call_id": asking["tool_calls"][0]["id"],
            "content": "Order 1042 has shipped.",
        }
        messages += [asking, result]
        client.post("/v1/chat/completions", json=request | {"stream": True}).raise_for_status()
        client.post(f"/v1/sessions/{_SESSION}/close").raise_for_status()
        bundle = client.get(f"/v1/sessions/{_SESSION}/bundle").raise_for_status()
        keys = client.get("/.well-known/receipt-keys.json").raise_for_status()
    return verify(bundle.content, load_keys(keys.content))
