"""Signs one message as Standard Webhooks says, and makes one attempt to deliver it."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from standardwebhooks.webhooks import Webhook as Signer

from controlplane.webhooks.slack import for_slack
from controlplane.webhooks.tables import Delivery
from gateway import outbound
from tenants.models import AddressAllowance
from tenants.webhooks import Webhook

TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Message:
    delivery_id: str
    url: str = field(repr=False)
    address_allowed: bool
    headers: dict[str, str]
    body: bytes


class Outcome(NamedTuple):
    delivery_id: str
    duration_ms: int
    status: int | None
    # Empty if it was delivered. It quotes nothing of the URL or of the answer.
    problem: str
    retry_after: int = 0


def body_of(webhook: Webhook, delivery: Delivery) -> str:
    return for_slack(delivery.payload) if webhook.format == Webhook.Format.SLACK else delivery.payload


def message_of(webhook: Webhook, delivery: Delivery, now: datetime) -> Message:
    url, body, id_ = webhook.url(), body_of(webhook, delivery), str(delivery.id)
    headers = {
        "webhook-id": id_,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Signer(key).sign(id_, now, body) for key in webhook.secrets_at(now)),
        "User-Agent": "Countersign",
    }
    return Message(id_, url, AddressAllowance.covers(webhook.tenant_id, url), headers, body.encode())


async def attempt(message: Message) -> Outcome:
    began, status, retry_after = time.monotonic(), None, 0
    try:
        status, retry_after = await outbound.notify(
            message.url,
            message.body,
            message.headers,
            address_allowed=message.address_allowed,
            timeout=TIMEOUT_SECONDS,
        )
        problem = _problem_with(status)
    except outbound.Unreachable as error:
        problem = f"It cannot be reached: {error}."
    return Outcome(
        message.delivery_id, round((time.monotonic() - began) * 1000), status, problem, retry_after
    )


def _problem_with(status: int) -> str:
    if 300 <= status < 400:
        return f"It answered {status}, and redirects are not followed."
    return "" if 200 <= status < 300 else f"It answered {status}."
