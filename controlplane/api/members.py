"""Members, and invitations to become one."""

from collections.abc import Mapping
from typing import Any

from django_filters import CharFilter, FilterSet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.accounts.inviting import send_invitation
from controlplane.api.base import ConfigViewSet, NamedViewSet
from controlplane.api.etags import etag_of
from controlplane.api.fields import Flag, OneOf, StrictSerializer, Text
from tenants.actions.editing import Edit
from tenants.actions.members import remove_member, save_member, withdraw_invitation
from tenants.invitations import Invitation
from tenants.models import Member
from tenants.roles import Role


class ReadContent(Flag):
    def __init__(self) -> None:
        super().__init__(
            required=False,
            allow_null=True,
            help_text="Whether prompts and replies may be read. Null leaves that to the role.",
        )


class MemberEmail(Text):
    def get_attribute(self, instance: Member) -> str:
        return instance.user.email

    def to_internal_value(self, data: Any) -> str:
        return super().to_internal_value(data).lower()


class MemberSerializer(StrictSerializer):
    email = MemberEmail()
    role = OneOf(Role.choices)
    read_content = ReadContent()
    confirmed = serializers.BooleanField(
        source="user.is_confirmed",
        read_only=True,
        help_text="False for an account that was made from a copied invitation link.",
    )
    created_at = serializers.DateTimeField(read_only=True)


class Members(NamedViewSet):
    """The people who may sign in to the tenant."""

    model = Member
    serializer_class = MemberSerializer
    prefetch = ("user",)
    lookup_field = "user__email__iexact"
    lookup_url_kwarg = "email"
    # An email address may hold slashes.
    lookup_value_converter = "path"

    def save(self, edit: Edit, values: Mapping[str, Any]) -> Member:
        return save_member(edit, **values)

    def remove(self, edit: Edit, target: Member) -> None:
        remove_member(edit, target)


class InvitationSerializer(StrictSerializer):
    id = serializers.IntegerField(read_only=True)
    email = Text()
    role = OneOf(Role.choices)
    read_content = ReadContent()
    mailed = serializers.BooleanField(read_only=True)
    invited_by = serializers.CharField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)
    expires_at = serializers.DateTimeField(read_only=True)


class NewInvitationSerializer(InvitationSerializer):
    link = serializers.CharField(
        read_only=True, allow_null=True, help_text="Null if it was mailed. No other response holds it."
    )


class InvitationFilter(FilterSet):  # type: ignore[misc]
    email = CharFilter(lookup_expr="iexact")


@extend_schema_view(create=extend_schema(responses={201: NewInvitationSerializer}))
class Invitations(ConfigViewSet):
    """Offers of membership. A new one replaces any for the same address. Deleting one withdraws it."""

    model = Invitation
    serializer_class = InvitationSerializer
    filterset_class = InvitationFilter
    lookup_value_converter = "int"

    def create(self, request: Request, **path: str) -> Response:
        # Not through `write`: no lock may be held while the mail server is asked.
        invitation, link = send_invitation(request, self.actor, self.tenant, **self.validated(self.body()))
        shown = self.get_serializer(invitation).data
        return Response({**shown, "link": link}, status=201, headers={"ETag": etag_of(invitation, shown)})

    def remove(self, edit: Edit, target: Invitation) -> None:
        withdraw_invitation(edit, target)
