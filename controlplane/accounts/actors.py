"""Who a signed-in person is to the actions."""

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from tenants.models import User
from tenants.roles import Actor


def signed_in_user(request: HttpRequest) -> User:
    if not isinstance(request.user, User):
        raise PermissionDenied("Sign in first.")
    return request.user


def operator_actor(request: HttpRequest) -> Actor:
    user = signed_in_user(request)
    if not user.is_operator:
        raise PermissionDenied("This is for operators.")
    return Actor.operator(f"operator {user.email}", user.pk)
