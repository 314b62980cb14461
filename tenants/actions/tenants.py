"""Creating tenants, and what only operators do to them."""

import hashlib
import secrets
from base64 import urlsafe_b64encode

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.utils import timezone
from nacl import signing

from tenants.actions.editing import Edit, editing, validate
from tenants.actions.policies import add_starter_policy
from tenants.actions.suspensions import suspend
from tenants.invitations import Invitation
from tenants.models import AddressAllowance, Member, RestKey, SigningKey, Tenant
from tenants.roles import Actor, Permission
from tenants.suspensions import WHOLE_TENANT, TenantDeletion
from tenants.validators import validate_host


@transaction.atomic
def create_tenant(actor: Actor, *, slug: str, name: str = "", starter_policy: bool = True) -> Tenant:
    """Create a tenant with its journal key, its signing keys and a policy that watches for loops."""
    if not actor.is_operator:
        raise PermissionDenied("Only an operator may create a tenant.")
    if TenantDeletion.objects.filter(slug=slug).exists():
        raise ValidationError({"slug": "A deleted tenant had this slug, and its receipts still name it."})
    tenant = Tenant(slug=slug, name=name)
    tenant.full_clean(exclude=["sealed_journal_key"])
    tenant.set_journal_key(secrets.token_bytes(32))
    tenant.save()
    with editing(actor, tenant) as edit:
        edit.record("tenant", slug, None, {"slug": slug, "name": name})
        for purpose in SigningKey.Purpose.values:
            _create_signing_key(edit, purpose)
        if starter_policy:
            add_starter_policy(edit)
    return tenant


def rename_tenant(edit: Edit, *, name: str) -> None:
    tenant = edit.tenant
    edit.record(
        "tenant", tenant.slug, {"slug": tenant.slug, "name": tenant.name}, {"slug": tenant.slug, "name": name}
    )
    tenant.name = name
    validate(tenant)
    tenant.save(update_fields=["name"])


def delete_tenant(actor: Actor, tenant: Tenant, *, confirmation: str) -> TenantDeletion:
    """Cut its calls, and make it answer as a missing one. A task then removes its rows."""
    actor.require(Permission.OPERATE, tenant.pk)
    if confirmation != tenant.slug:
        raise ValidationError(f'That is not this tenant\'s slug. Type "{tenant.slug}".')
    with editing(actor, tenant) as edit:
        suspend(edit, agent=WHOLE_TENANT)
        edit.record("tenant", tenant.slug, {"slug": tenant.slug, "name": edit.tenant.name}, None)
        edit.tenant.is_deleted = True
        edit.tenant.save(update_fields=["is_deleted"])
        # These lead to the tenant without looking it up.
        Invitation.of(tenant).delete()
        Member.of(tenant).delete()
        RestKey.active(tenant).update(retired_at=timezone.now())
        return TenantDeletion.objects.create(
            former_id=tenant.pk,
            slug=tenant.slug,
            name=edit.tenant.name,
            by=actor.name,
            receipt_keys=SigningKey.jwks(tenant, SigningKey.Purpose.RECEIPT),
        )


def allow_address(edit: Edit, *, host: str, port: int) -> AddressAllowance:
    """Let this tenant's backends reach one host and port, though its address is private."""
    edit.require(Permission.OPERATE)
    host = host.lower().strip("[]")
    try:
        validate_host(host)
    except ValidationError as error:
        raise ValidationError({"host": error.messages}) from None
    if existing := AddressAllowance.of(edit.tenant).filter(host=host, port=port).first():
        return existing
    allowance = AddressAllowance(tenant=edit.tenant, host=host, port=port)
    validate(allowance)
    allowance.save()
    edit.saved(allowance)
    return allowance


def remove_allowance(edit: Edit, allowance: AddressAllowance) -> None:
    edit.require(Permission.OPERATE)
    edit.remove(allowance)


def _create_signing_key(edit: Edit, purpose: str) -> None:
    pair = signing.SigningKey.generate()
    public_key = _base64url(bytes(pair.verify_key))
    # The id is the key's RFC 7638 thumbprint.
    canonical_jwk = f'{{"crv":"Ed25519","kty":"OKP","x":"{public_key}"}}'
    kid = _base64url(hashlib.sha256(canonical_jwk.encode()).digest())
    key = SigningKey(tenant=edit.tenant, purpose=purpose, kid=kid, public_key=public_key)
    key.set_seed(bytes(pair))
    key.save()
    edit.saved(key)


def _base64url(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()
