import asyncio
from datetime import timedelta
from ipaddress import ip_network

import pytest

from controlplane.webhooks import pruning, queueing, turns
from controlplane.webhooks.sending import attempt
from gateway.feed.following import follow
from gateway.journal.leases import database_now
from tests.support.webhooks import Receiver


@pytest.fixture
def receiver(settings):
    settings.COUNTERSIGN_PRIVATE_NETWORKS = [ip_network("127.0.0.1/32")]
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def secret(rest, receiver):
    """Of the webhook "ops", which sends every event to the receiver."""
    return rest.post("webhooks/", {"name": "ops", "url": receiver.url}).json()["secret"]


class Worker:
    """Does the task's work in the test's own thread and transaction, by a clock that the test moves."""

    def __init__(self):
        self.ahead = timedelta()

    def now(self):
        return database_now() + self.ahead

    def follow(self):
        while follow("webhooks", queueing.queue_items):
            pass

    def run(self, **later):
        self.ahead += timedelta(**later)
        self.follow()
        for turn in turns.take_turns(10):
            outcome = None
            while message := turns.advance(turn, outcome, True):
                outcome = asyncio.run(attempt(message))


@pytest.fixture
def worker(monkeypatch):
    worker = Worker()
    for module in (pruning, queueing, turns):
        monkeypatch.setattr(module, "database_now", worker.now)
    return worker
