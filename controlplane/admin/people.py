"""Users and their memberships."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from unfold.widgets import UnfoldAdminEmailInputWidget

from controlplane.accounts.actors import operator_actor, signed_in_user
from controlplane.admin.base import BaseAdmin, ConfigAdmin, Form
from controlplane.admin.staleness import refuse_if_stale
from tenants.actions.editing import Edit, refuse_if_taken
from tenants.actions.members import remove_member, save_member
from tenants.actions.users import change_user, create_user
from tenants.models import Member, User


class UserAdmin(BaseAdmin):
    can_add = can_change = True
    identity = ("email",)
    fields = ("email", "is_active", "is_operator", "is_confirmed", "last_login")
    add_fieldsets = [
        (
            None,
            {
                "fields": ("email", "is_operator"),
                "description": "A new user has no password. `countersign sign-in-link` prints their way in.",
            },
        )
    ]
    readonly_fields = ("is_confirmed", "last_login")
    list_display = ("email", "is_active", "is_operator", "last_login")
    list_filter = ("is_active", "is_operator")
    search_fields = ("email",)

    def write(self, request: HttpRequest, form: Form, formsets: list[Any]) -> User:
        user: User = form.instance
        if user.pk is None:
            return create_user(operator_actor(request), email=user.email, is_operator=user.is_operator)
        if user == signed_in_user(request) and not (user.is_active and user.is_operator):
            raise ValidationError("That would lock you out of the admin. Ask another operator to do it.")
        refuse_if_stale(request, User.objects.get(pk=user.pk))
        change_user(operator_actor(request), user, is_active=user.is_active, is_operator=user.is_operator)
        return user


class NewMemberForm(Form):
    email = forms.EmailField(
        widget=UnfoldAdminEmailInputWidget, help_text="Someone new gets an account with no password."
    )


class MemberAdmin(ConfigAdmin):
    removal = (
        "Unless they are an operator, the person loses the tenant and the REST keys that they made there."
    )
    identity = ("tenant", "user")
    fields = ("tenant", "user", "role", "read_content")
    add_form = NewMemberForm
    add_fieldsets = [(None, {"fields": ("tenant", "email", "role", "read_content")})]
    list_display = ("email", "tenant", "role")
    list_filter = ("tenant", "role")
    list_select_related = ("tenant", "user")
    search_fields = ("user__email",)

    @admin.display(ordering="user__email")
    def email(self, member: Member) -> str:
        return member.user.email

    def save(self, edit: Edit, form: Form, formsets: list[Any]) -> Member:
        if form.instance.pk:
            email = form.instance.user.email
        else:
            email = form.cleaned_data["email"].lower()
            refuse_if_taken(Member.of(edit.tenant).filter(user__email=email), "email")
        return save_member(
            edit, email=email, role=form.instance.role, read_content=form.instance.read_content
        )

    def remove(self, edit: Edit, obj: Member) -> None:
        remove_member(edit, obj)
