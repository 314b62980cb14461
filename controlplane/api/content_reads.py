"""The log of who has read prompts and replies."""

from rest_framework import serializers

from controlplane.api.evidence import FilteredViewSet
from controlplane.content_reads import ContentRead, Via
from controlplane.dashboard.filters import ContentReadFilter
from tenants.roles import Permission


class ContentReadSerializer(serializers.Serializer[ContentRead]):
    id = serializers.IntegerField()
    time = serializers.DateTimeField()
    reader = serializers.CharField()
    session = serializers.UUIDField(source="session_id", allow_null=True, help_text="Null for many at once.")
    via = serializers.ChoiceField(Via.choices)
    detail = serializers.CharField(allow_blank=True)


class ContentReads(FilteredViewSet):
    """Each time that a person or a REST key was shown content."""

    model = ContentRead
    permission = Permission.READ_EVIDENCE
    serializer_class = ContentReadSerializer
    filterset_class = ContentReadFilter
    lookup_value_converter = "int"
