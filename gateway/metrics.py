"""Prometheus metrics. Every label's values are fixed here, so no caller can add a series."""

import os

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from gateway.receipts.events import Outcome
from gateway.refusals import Code

_attempts = Counter("countersign_attempts", "Attempts to reach an upstream, by outcome.", ["outcome"])
ATTEMPTS = {outcome: _attempts.labels(outcome) for outcome in Outcome}

_errors = Counter("countersign_errors", "Errors that the gateway gave to agents, by code.", ["code"])
ERRORS = {code: _errors.labels(code) for code in Code}

CALL_SECONDS = Histogram(
    "countersign_call_seconds",
    "Time from a call's admission to its settlement.",
    buckets=(0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300),
)
RECEIPTS = Counter("countersign_receipts", "Receipts signed.")
QUARANTINES = Counter("countersign_quarantines", "Sessions quarantined because their evidence was altered.")
BUDGET_ALERTS = Counter("countersign_budget_alerts", "Thresholds that budgets reached.")
TOOL_CHANGES = Counter("countersign_tool_changes", "Changed definitions seen of known tools.")
QUEUED_BYTES = Gauge(
    "countersign_journal_queued_bytes",
    "Bytes waiting for the database or reserved for running calls.",
    multiprocess_mode="livesum",
)


def exposition() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    all_workers = CollectorRegistry()
    MultiProcessCollector(all_workers)  # type: ignore[no-untyped-call]
    return generate_latest(all_workers)
