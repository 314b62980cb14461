"""Agent keys and REST keys. Creating one returns its secret, which is never seen again."""

from collections.abc import Iterable

from django.core.exceptions import ValidationError

from tenants import keys
from tenants.actions.editing import Edit, suggestion, validate
from tenants.models import Agent, AgentKey, Key, Member, RestKey, User
from tenants.roles import GRANTS, Permission, Role


def create_agent_key(
    edit: Edit, *, agent: str, subject: str = "", scopes: Iterable[str] = keys.DEFAULT_SCOPES
) -> tuple[AgentKey, str]:
    agents = Agent.active(edit.tenant)
    owner = agents.filter(name=agent).first()
    if owner is None:
        hint = suggestion(agent, agents.values_list("name", flat=True))
        raise ValidationError({"agent": f'There is no agent "{agent}". {hint}'})
    key = AgentKey(tenant=edit.tenant, agent=owner, subject=subject, scopes=checked_scopes(scopes))
    return key, _issue(edit, key, keys.AGENT_KEY_PREFIX)


def create_rest_key(edit: Edit, *, role: str) -> tuple[RestKey, str]:
    if role == Role.OWNER:
        edit.require(Permission.MANAGE_OWNERS)
    key = RestKey(tenant=edit.tenant, role=role, created_by_id=edit.actor.user_id)
    return key, _issue(edit, key, keys.REST_KEY_PREFIX)


def revoke_key(edit: Edit, key: Key) -> None:
    if isinstance(key, RestKey) and key.role == Role.OWNER:
        edit.require(Permission.MANAGE_OWNERS)
    edit.remove(key)


def revoke_keys_that_outrank(edit: Edit, creator_id: int) -> None:
    """Call after a person's standing has changed: a REST key never outranks its creator."""
    if User.objects.filter(pk=creator_id, is_operator=True).exists():
        return
    member = Member.of(edit.tenant).filter(user=creator_id).first()
    permissions = GRANTS[member.role] if member else set()
    for key in RestKey.active(edit.tenant).filter(created_by=creator_id):
        if not GRANTS[key.role] <= permissions:
            edit.remove(key)


def checked_scopes(scopes: Iterable[str]) -> list[str]:
    wanted = sorted({str(scope) for scope in scopes})
    if len(wanted) > keys.MAX_SCOPES:
        raise ValidationError({"scopes": f"Give at most {keys.MAX_SCOPES} scopes. A * can stand for many."})
    for scope in wanted:
        if not keys.is_scope(scope):
            hint = suggestion(scope[:100], keys.Scope)
            raise ValidationError({"scopes": f'There is no scope "{scope[:100]}". {hint}'})
    return wanted


def _issue(edit: Edit, key: Key, prefix: str) -> str:
    secret = keys.new_key(prefix)
    key.hash, key.hint = keys.key_hash(secret.encode()), keys.key_hint(secret)
    validate(key)
    key.save()
    edit.saved(key)
    return secret
