"""A tenant's pages about its people: the list, inviting, changing, removing and leaving."""

from collections.abc import Mapping
from typing import Any

from allauth.mfa.models import Authenticator
from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import path

from controlplane.accounts import mail
from controlplane.accounts.inviting import send_invitation
from controlplane.dashboard.base import TenantView
from controlplane.dashboard.editors import ConfigView, Editor, Removal
from controlplane.dashboard.forms import Form
from controlplane.dashboard.paging import read_by_name
from tenants.actions.editing import Edit
from tenants.actions.invitations import LIFETIME
from tenants.actions.members import leave_tenant, remove_member, save_member, withdraw_invitation
from tenants.invitations import Invitation
from tenants.models import Member
from tenants.roles import Permission, Role, grants

ROLES = {
    Role.MEMBER: "Member: makes personal keys, and sees only their own use",
    Role.APPROVER: "Approver: reads sessions and configuration, and decides approvals",
    Role.AUDITOR: "Auditor: reads everything, and changes nothing",
    Role.ADMIN: "Admin: changes configuration, keys and members",
    Role.OWNER: "Owner: as an admin, and also manages owners",
}


class StandingForm(Form):
    role = forms.ChoiceField(widget=forms.RadioSelect)
    read_content = forms.NullBooleanField(
        label="Prompts and replies",
        required=False,
        widget=forms.Select(
            choices=[("", "As the role has it"), (True, "May read"), (False, "May not read")]
        ),
        help_text="Owners, admins and auditors read them unless you say otherwise. Each reading is logged.",
    )

    def __init__(self, data: Mapping[str, Any] | None, *, with_owner: bool, **options: Any) -> None:
        super().__init__(data, **options)
        field = self.fields["role"]
        assert isinstance(field, forms.ChoiceField)
        field.choices = [choice for choice in ROLES.items() if with_owner or choice[0] != Role.OWNER]


class InvitationForm(StandingForm):
    email = forms.EmailField(widget=forms.EmailInput({"autofocus": True, "autocomplete": "off"}))

    field_order = ("email",)


def _with_factors(members: QuerySet[Member]) -> QuerySet[Member]:
    factors = Authenticator.objects.filter(user=OuterRef("user"))
    return members.select_related("user").annotate(
        has_app=Exists(factors.filter(type=Authenticator.Type.TOTP)),
        has_passkey=Exists(factors.filter(type=Authenticator.Type.WEBAUTHN)),
    )


class MemberList(ConfigView[Member]):
    model = Member

    def get(self, request: HttpRequest) -> HttpResponse:
        search = request.GET.get("q", "").strip().lower()
        found = _with_factors(self.rows().filter(user__email__contains=search))
        return self.page(
            "members/list.html",
            page=read_by_name(request, found, "user__email"),
            content_roles=[role for role in Role if Permission.READ_CONTENT in grants(role)],
            # Not paged, because a tenant's invitations are capped.
            invitations=Invitation.of(self.tenant).filter(email__contains=search).order_by("-id"),
        )


class Invite(TenantView):
    permission = Permission.WRITE_CONFIG

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.show(self.form(None))

    def post(self, request: HttpRequest) -> HttpResponse:
        form = self.form(request.POST)
        if not form.is_valid():
            return self.show(form, status=400)
        try:
            invitation, link = send_invitation(request, self.actor, self.tenant, **form.cleaned_data)
        except ValidationError as error:
            form.show(error)
            return self.show(form, status=400)
        if link is None:
            messages.success(request, f"An invitation was mailed to {invitation}.")
            return redirect("members", self.tenant.slug)
        # No redirect: carrying the link to another page would mean storing it.
        return self.page("members/link.html", invitation=invitation, link=link, can_mail=mail.can_mail())

    def form(self, data: Mapping[str, Any] | None) -> InvitationForm:
        earlier = Invitation.of(self.tenant).filter(email=self.request.GET.get("again", "")).first()
        initial = earlier.describe() if earlier else {"role": Role.MEMBER}
        return InvitationForm(data, with_owner=self.may(Permission.MANAGE_OWNERS), initial=initial)

    def show(self, form: InvitationForm, status: int = 200) -> HttpResponse:
        context = {"form": form, "can_mail": mail.can_mail(), "days": LIFETIME.days}
        return self.page(
            "members/invite.html", status=status, listing="members", noun="invitation", **context
        )


class WithdrawInvitation(Removal[Invitation]):
    model, listing, lookup = Invitation, "members", "pk"
    consequence = "Its link stops working. You can invite the same address again."

    def remove(self, edit: Edit, target: Invitation) -> None:
        withdraw_invitation(edit, target)


class MemberView(ConfigView[Member]):
    model, listing, lookup = Member, "members", "user__email"

    def back_to_list(self, message: str) -> HttpResponse:
        response = super().back_to_list(message)
        # Whoever changed their own standing may have lost the list.
        return redirect("home") if self.target and self.target.user_id == self.actor.user_id else response


class ChangeMember(MemberView, Editor[Member]):
    template = "members/member.html"

    def rows(self) -> QuerySet[Member]:
        return _with_factors(super().rows())

    def form(self, data: Mapping[str, Any] | None) -> Form:
        assert self.target
        with_owner = self.may(Permission.MANAGE_OWNERS) or self.target.role == Role.OWNER
        return StandingForm(data, with_owner=with_owner, initial=self.target.describe())

    def context(self) -> dict[str, Any]:
        assert self.target
        is_above = self.target.role == Role.OWNER and not self.may(Permission.MANAGE_OWNERS)
        return {"may": {"write_config": False}} if is_above else {}

    def save(self, edit: Edit, form: Form) -> Member:
        assert self.target
        return save_member(edit, email=self.target.user.email, **form.cleaned_data)


class RemoveMember(MemberView, Removal[Member]):
    verb = "Remove"
    consequence = (
        "They lose this tenant at once. Their personal keys and the REST keys that they made are revoked, "
        "and their invitations stop working. Their sessions and receipts stay."
    )

    def remove(self, edit: Edit, target: Member) -> None:
        remove_member(edit, target)


class Leave(TenantView):
    permission = Permission.SEE_OWN_USE

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.page("members/leave.html")

    def post(self, request: HttpRequest) -> HttpResponse:
        try:
            leave_tenant(self.actor, self.tenant)
        except ValidationError as error:
            return self.page("members/leave.html", status=409, problems=error.messages)
        messages.success(request, f"You have left {self.tenant}.")
        return redirect("home")


pages = [
    path("", MemberList.as_view(), name="members"),
    path("invite/", Invite.as_view(), name="new_member"),
    path("invitations/<int:name>/remove/", WithdrawInvitation.as_view(), name="remove_invitation"),
    path("edit/<path:name>/", ChangeMember.as_view(), name="member"),
    path("remove/<path:name>/", RemoveMember.as_view(), name="remove_member"),
    path("leave/", Leave.as_view(), name="leave_tenant"),
]
