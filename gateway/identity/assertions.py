"""Each RFC 7523 assertion is traded once, whichever worker it reaches."""

from datetime import UTC, datetime, timedelta

from django.db import IntegrityError

from gateway.forgetting import delete_in_batches
from gateway.identity.credentials import Credential
from gateway.journal.leases import database_now
from gateway.models import SpentAssertion
from tenants.models import Revocation

# A longer one would be a stored secret, and would be remembered as long.
MAX_ASSERTION_SECONDS = 24 * 3600
# In case a worker's clock is behind the database's.
_KEPT_AFTER_EXPIRY = timedelta(hours=1)


def spend(tenant_id: int, assertion: Credential) -> bool:
    """False if it was spent before."""
    assert assertion.token is not None
    mark = Revocation.mark_of(tenant_id, Revocation.Kind.TOKEN, assertion.token.id, assertion.token.issuer)
    expires_at = datetime.fromtimestamp(assertion.principal.expires_at, UTC)
    try:
        SpentAssertion.unscoped.create(mark=mark, expires_at=expires_at)
    except IntegrityError:
        return False
    return True


def forget_expired() -> None:
    delete_in_batches(SpentAssertion.unscoped.filter(expires_at__lt=database_now() - _KEPT_AFTER_EXPIRY))
