"""Publishes finished calls straight to the feed, at any time."""

import time

from msgspec.structs import replace

from controlplane.usage.tasks import roll_up
from gateway.feed.items import AttemptFinished, CallRefused, CompactUsage, Target
from gateway.feed.publishing import publish
from gateway.receipts.events import Outcome
from tenants.models import Agent, subject_key

DAY = 24 * 3600


class Feeder:
    def __init__(self, tenant):
        self.tenant, self.items, self.now = tenant, [], int(time.time())
        self.agents = dict(Agent.of(tenant).values_list("name", "pk"))
        self.key = tenant.journal_key()

    def call(self, name="fast", *, agent="bot", subject="", ago=0, cost=0, ms=400, tool=False, **fields):
        values = {
            "target": Target(tool, name, fields.pop("backend", "tools" if tool else "openai")),
            "is_last": True,
            "outcome": Outcome.COMPLETED,
            "status": 200,
            "is_error": False,
        }
        usage = CompactUsage(0, 0, 0, 0, cost, estimated=False, unpriced=False)
        usage = replace(
            usage, **{name: fields.pop(name) for name in usage.__struct_fields__ if name in fields}
        )
        who = self.tenant.pk, self.agents[agent], subject_key(self.key, subject)
        self.items.append(
            AttemptFinished(*who, duration_ms=ms, usage=usage, at=self.now - ago, **values | fields)
        )

    def refuse(self, name, *, agent="bot", ago=0, tool=False):
        self.items.append(
            CallRefused(self.tenant.pk, "", self.agents[agent], "", 1, tool, name, "denied", self.now - ago)
        )

    def flush(self):
        publish(self.items)
        self.items = []
        roll_up()
