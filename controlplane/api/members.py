"""Members, and invitations to become one."""

from collections.abc import Mapping
from typing import Any

from rest_framework import serializers

from controlplane.api.base import NamedViewSet
from controlplane.api.fields import Flag, OneOf, StrictSerializer, Text
from tenants.actions.editing import Edit
from tenants.actions.members import remove_member, save_member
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
