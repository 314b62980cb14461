"""The change log."""

from rest_framework import serializers

from controlplane.api.base import TenantViewSet
from controlplane.change_log import ChangeFilter
from tenants.models import Change
from tenants.roles import Permission


class ChangeSerializer(serializers.ModelSerializer[Change]):
    class Meta:
        model = Change
        fields = ("id", "version", "time", "actor", "kind", "name", "before", "after", "secret_changed")
        read_only_fields = fields


class Changes(TenantViewSet):
    """Every change to the configuration: who, when, before and after. Never a secret."""

    model = Change
    permission = Permission.READ_CONFIG
    serializer_class = ChangeSerializer
    filterset_class = ChangeFilter
    lookup_value_converter = "int"
