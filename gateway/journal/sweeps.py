"""What background tasks share. One tenant's or one session's trouble never stops the others."""

import logging
from collections.abc import Iterable, Sequence

from gateway.journal.batch import Entry, Placed
from gateway.journal.committer import Committer
from gateway.journal.errors import Rejected
from tenants.models import SigningKey, Tenant
from tenants.snapshot import EvidenceKeys, load_evidence_keys
from tenants.vault import WrongMasterKey

logger = logging.getLogger(__name__)

# What one run of a task takes on. The next run finds the rest.
MAX_FOUND = 10_000
_BATCH_ENTRIES = 100


def evidence_keys(tenant_ids: Iterable[int]) -> dict[int, EvidenceKeys]:
    keys = {}
    for tenant in Tenant.objects.filter(pk__in=set(tenant_ids)):
        try:
            keys[tenant.pk] = load_evidence_keys(tenant)
        except WrongMasterKey, SigningKey.DoesNotExist:
            logger.error("The keys of tenant %s do not open, so its sessions cannot be closed.", tenant.slug)
    return keys


def commit_in_batches(entries: Sequence[Entry]) -> int:
    """Returns how many entries were taken."""
    committer, taken = Committer(None), 0
    for start in range(0, len(entries), _BATCH_ENTRIES):
        for result in committer.commit(entries[start : start + _BATCH_ENTRIES]):
            taken += isinstance(result, Placed)
            if isinstance(result, Rejected):
                logger.error("The journal could not take a task's entry: %s", result)
    return taken
