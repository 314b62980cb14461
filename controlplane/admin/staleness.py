"""A form saves every field, so one that was open during someone else's edit would undo it."""

from django.core.exceptions import ValidationError
from django.http import HttpRequest

from controlplane.versions import version_of
from tenants.models import Configured, User


def state_seen(request: HttpRequest, obj: Configured | User) -> str:
    """What the form's hidden field carries. It survives a form that comes back with errors."""
    return request.POST.get("seen") or _state_of(obj)


def refuse_if_stale(request: HttpRequest, stored: Configured | User) -> None:
    if state_seen(request, stored) != _state_of(stored):
        raise ValidationError("Someone changed this after you opened it. Open it again.")


def _state_of(obj: Configured | User) -> str:
    if isinstance(obj, User):
        return f"{obj.is_active:d}{obj.is_operator:d}"
    return version_of(obj)
