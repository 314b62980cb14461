"""Archives: a period's receipts in one ZIP file."""

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import TenantViewSet
from controlplane.api.errors import ApiError
from controlplane.api.fields import Flag, StrictSerializer, Text
from controlplane.archives import actions
from controlplane.archives.tables import Archive
from controlplane.dashboard.downloads import archive_file
from tenants.roles import Permission


class ArchiveSerializer(StrictSerializer):
    id = serializers.UUIDField(read_only=True)
    since = serializers.DateField(help_text="The first day on which its sessions opened, in UTC.")
    until = serializers.DateField(help_text="The last such day.")
    agent = Text(default="", allow_blank=True, help_text="Empty for all agents.")
    content = Flag(default=False, help_text="True adds prompts and replies.")
    requested_by = serializers.CharField(read_only=True)
    requested_at = serializers.DateTimeField(read_only=True)
    expires_at = serializers.DateTimeField(read_only=True)
    state = serializers.ChoiceField(Archive.State.choices, read_only=True)
    error = serializers.CharField(read_only=True, help_text="Why it failed.")
    sessions = serializers.IntegerField(read_only=True, allow_null=True, help_text="Null until counted.")
    bundles = serializers.IntegerField(read_only=True, help_text="Sessions so far that have a receipt.")
    without_receipt = serializers.IntegerField(read_only=True, help_text="Sessions so far that have none.")
    size = serializers.IntegerField(read_only=True, help_text="Bytes so far.")


class Archives(TenantViewSet):
    """A period's bundles, keys and manifest. A task builds each, and it is kept for a week."""

    model = Archive
    permission = Permission.READ_EVIDENCE
    serializer_class = ArchiveSerializer
    lookup_value_converter = "uuid"
    file_actions = ("download",)

    def rows(self) -> QuerySet[Archive]:
        return actions.kept(self.tenant)

    @extend_schema(responses={202: ArchiveSerializer})
    def create(self, request: Request, **path: str) -> Response:
        """Ask for an archive, and then read it until its `state` is no longer `building`."""
        asked = self.validated(dict(request.data))
        try:
            archive = actions.request_archive(self.actor, self.tenant, **asked)
        except ValidationError as error:
            if getattr(error, "code", None) == actions.TOO_MANY:
                raise ApiError(409, actions.TOO_MANY, error.messages[0]) from None
            raise
        return Response(self.get_serializer(archive).data, status=202)

    def destroy(self, request: Request, **path: str) -> Response:
        actions.delete_archive(self.actor, self.get_object())
        return Response(status=204)

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Request, **path: str) -> HttpResponseBase:
        """The ZIP file of an archive that is ready."""
        try:
            return archive_file(request._request, self.actor, self.get_object())
        except actions.NotReady as error:
            raise ApiError(409, error.code, str(error)) from None
