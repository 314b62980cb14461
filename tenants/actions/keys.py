"""Agent keys and REST keys. Creating one returns its secret, which is never seen again."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.utils import timezone

from tenants import keys
from tenants.actions.editing import Edit, editing, suggestion, validate
from tenants.models import Agent, AgentKey, Key, Member, RestKey, Tenant, User
from tenants.roles import Actor, Permission, Role, grants

DEFAULT_OVERLAP = timedelta(hours=24)
MAX_OVERLAP = timedelta(days=90)
MAX_PERSONAL_KEYS = 10
_LAST_DAY = datetime(9999, 12, 31, tzinfo=UTC)


def create_agent_key(
    edit: Edit,
    *,
    agent: str,
    subject: str = "",
    member: str | None = None,
    team: str = "",
    scopes: Iterable[str] = keys.DEFAULT_SCOPES,
    expires_at: datetime | None = None,
) -> tuple[AgentKey, str]:
    """`member` is an email address, and makes the key personal."""
    key = AgentKey(
        tenant=edit.tenant,
        agent=find_agent(edit, agent, "agent"),
        subject=subject,
        team=team,
        scopes=checked_scopes(scopes),
        expires_at=expires_at,
    )
    check_content_scope(edit, key.scopes)
    if expires_at and expires_at <= timezone.now():
        raise ValidationError({"expires_at": "This time has passed."})
    if member:
        key.member = _active_member(edit, member)
        if subject not in ("", key.member.email):
            raise ValidationError({"subject": "A personal key's subject is its member. Leave this out."})
        key.subject = key.member.email
    return key, _issue(edit, key, keys.AGENT_KEY_PREFIX)


def create_personal_key(
    actor: Actor, tenant: Tenant, *, agent: str, expires_at: datetime | None = None
) -> tuple[AgentKey, str]:
    """A member's own key, with the default scopes, for an agent that allows it."""
    with editing(actor, tenant, Permission.MAKE_PERSONAL_KEYS) as edit:
        member = Member.of(tenant).filter(user=actor.user_id or 0).first()
        if member is None or actor.rest_key_id:
            raise ValidationError("Only a member of this tenant can have a personal key.")
        # An operator's own role counts too, since the key ends with it.
        member.as_actor().require(Permission.MAKE_PERSONAL_KEYS, tenant.pk)
        # One answer for both causes, since a member may not learn the other agents' names.
        if not Agent.active(tenant).filter(name=agent, allow_personal_keys=True).exists():
            raise ValidationError({"agent": "No agent of this name allows personal keys."})
        if AgentKey.in_force(tenant).filter(member=member.user_id).count() >= MAX_PERSONAL_KEYS:
            raise ValidationError(
                f"A person has at most {MAX_PERSONAL_KEYS} personal keys. Revoke one first."
            )
        return create_agent_key(edit, agent=agent, member=member.user.email, expires_at=expires_at)


def revoke_personal_key(actor: Actor, tenant: Tenant, key: AgentKey) -> None:
    with editing(actor, tenant, Permission.MAKE_PERSONAL_KEYS) as edit:
        if key.member_id is None or key.member_id != actor.user_id:
            raise PermissionDenied("This is not one of your personal keys.")
        edit.remove(key)


def rotate_agent_key(
    edit: Edit, key: AgentKey, *, overlap: timedelta = DEFAULT_OVERLAP, expires_at: datetime | None = None
) -> tuple[AgentKey, str]:
    """Make a key like this one, with as long a life. The old one expires after the overlap at the latest."""
    old = AgentKey.active(edit.tenant).filter(pk=key.pk).first()
    if old is None:
        raise ValidationError("This key is revoked. Create a new one.")
    if old.replaced_by_id:
        raise ValidationError(f"This key was already rotated. Its successor's id is {old.replaced_by_id}.")
    if not timedelta(0) <= overlap <= MAX_OVERLAP:
        raise ValidationError({"overlap": f"Choose an overlap of 0 to {MAX_OVERLAP.days} days."})
    now, before = timezone.now(), old.describe()
    if old.expires_at and not expires_at:
        expires_at = now + min(old.expires_at - old.created_at, _LAST_DAY - now)
    new, secret = create_agent_key(
        edit,
        agent=old.agent.name,
        subject=old.subject,
        member=old.member.email if old.member else None,
        team=old.team,
        scopes=old.scopes,
        expires_at=expires_at,
    )
    old.replaced_by, old.expires_at = new, min(now + overlap, old.expires_at or _LAST_DAY)
    old.save(update_fields=["replaced_by", "expires_at"])
    edit.saved(old, before)
    return new, secret


def create_rest_key(edit: Edit, *, role: str, read_content: bool | None = None) -> tuple[RestKey, str]:
    if role == Role.OWNER:
        edit.require(Permission.MANAGE_OWNERS)
    key = RestKey(tenant=edit.tenant, role=role, read_content=read_content, created_by_id=edit.actor.user_id)
    key.clean_fields(exclude=["tenant", "created_by", "hash", "hint"])
    wanted = grants(role, read_content)
    # Not even an owner's key reads what the owner cannot.
    if Permission.READ_CONTENT in wanted and not edit.actor.may(Permission.READ_CONTENT, edit.tenant.pk):
        message = "You may not read prompts and replies, so neither may your key. Turn this off."
        raise ValidationError({"read_content": message})
    if key.created_by_id and not wanted <= _standing(edit, key.created_by_id):
        raise PermissionDenied("A REST key cannot outrank the person who makes it.")
    return key, _issue(edit, key, keys.REST_KEY_PREFIX)


def revoke_key(edit: Edit, key: Key) -> None:
    if isinstance(key, RestKey) and key.role == Role.OWNER:
        edit.require(Permission.MANAGE_OWNERS)
    edit.remove(key)


def revoke_keys_that_outrank(edit: Edit, creator_id: int) -> None:
    """Call after a person's standing has changed: a REST key never outranks its creator."""
    permissions = _standing(edit, creator_id)
    for key in RestKey.active(edit.tenant).filter(created_by=creator_id):
        if not grants(key.role, key.read_content) <= permissions:
            edit.remove(key)


def revoke_personal_keys(edit: Edit, user_id: int) -> None:
    for key in AgentKey.active(edit.tenant).filter(member=user_id):
        edit.remove(key)


def find_agent(edit: Edit, name: str, field: str) -> Agent:
    agents = Agent.active(edit.tenant)
    if agent := agents.filter(name=name).first():
        return agent
    hint = suggestion(name, agents.values_list("name", flat=True))
    raise ValidationError({field: f'There is no agent "{name}". {hint}'})


def checked_scopes(scopes: Iterable[str]) -> list[str]:
    wanted = sorted({str(scope) for scope in scopes})
    if len(wanted) > keys.MAX_SCOPES:
        raise ValidationError({"scopes": f"Give at most {keys.MAX_SCOPES} scopes. A * can stand for many."})
    for scope in wanted:
        if not keys.is_scope(scope):
            hint = suggestion(scope[:100], keys.Scope)
            raise ValidationError({"scopes": f'There is no scope "{scope[:100]}". {hint}'})
    return wanted


def check_content_scope(edit: Edit, scopes: Collection[str]) -> None:
    """Whoever sets up a credential can use it, so it must not read what they cannot."""
    reads_content = keys.grants(scopes, keys.Scope.CONTENT)
    if reads_content and not edit.actor.may_grant(Permission.READ_CONTENT, edit.tenant.pk):
        message = f"You may not read prompts and replies, so you cannot grant {keys.Scope.CONTENT}."
        raise ValidationError({"scopes": message})


def _standing(edit: Edit, user_id: int) -> set[Permission]:
    if User.objects.filter(pk=user_id, is_operator=True).exists():
        return set(Permission)
    member = Member.of(edit.tenant).filter(user=user_id).first()
    return grants(member.role, member.read_content) if member else set()


def _active_member(edit: Edit, email: str) -> User:
    if member := Member.of(edit.tenant).filter(user__email=email.lower(), user__is_active=True).first():
        return member.user
    raise ValidationError({"member": "No active member of this tenant has this email address."})


def _issue(edit: Edit, key: Key, prefix: str) -> str:
    secret = keys.new_key(prefix)
    key.hash, key.hint = keys.key_hash(secret.encode()), keys.key_hint(secret)
    validate(key)
    key.save()
    edit.saved(key)
    return secret
