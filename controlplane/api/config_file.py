"""The whole configuration as one file, for `apply` and `export`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import TenantEndpoint
from controlplane.api.etags import not_modified, require_match
from controlplane.api.fields import Flag, StrictSerializer, Text
from controlplane.api.parsing import ConfigFileParser
from controlplane.api.schema import IF_MATCH, IF_NONE_MATCH, etag_header
from controlplane.config_files.local import apply_file, export_file
from tenants.actions.editing import editing
from tenants.config_file.reading import Config
from tenants.config_file.yaml_tree import MAX_MEBIBYTES
from tenants.roles import Permission


class FileText(Text):
    """Taken as it is, since the file's reader names the line of whatever is wrong with it."""

    def __init__(self, **options: Any) -> None:
        serializers.CharField.__init__(self, allow_blank=True, trim_whitespace=False, **options)
        self.validators = []


def _lines(help_text: str) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), help_text=help_text)


class ConfigFileSerializer(serializers.Serializer[Any]):
    version = serializers.IntegerField(help_text="The tenant's config version, which is also the ETag.")
    file = serializers.CharField(help_text="YAML. It holds no key.")
    warnings = _lines("The variables that someone else named, which applying the file would give away.")


class ApplySerializer(StrictSerializer):
    file = FileText(help_text=f"YAML or JSON, of at most {MAX_MEBIBYTES} MiB. It must name the key's tenant.")
    variables = serializers.DictField(
        child=Text(allow_blank=True),
        default={},
        write_only=True,
        help_text="The values of the variables that the file names. The server never reads its own.",
    )
    prune = Flag(default=False, help_text="Also remove what the file lacks.")
    dry_run = Flag(default=False, help_text="Report the difference, and change nothing.")


class AppliedSerializer(serializers.Serializer[Any]):
    version = serializers.IntegerField(help_text="The config version as it is now stored.")
    difference = _lines("As `apply` prints it. Empty if nothing differs.")
    summary = serializers.CharField()
    warnings = _lines("Each starts with its line and column.")
    notes = _lines("Such as what `prune` would remove.")


class ConfigFile(TenantEndpoint):
    """The tenant's configuration as a config file, as `countersign export` and `apply` use it."""

    permission = Permission.READ_CONFIG
    parser_classes = [ConfigFileParser]
    serializer_class = ApplySerializer

    @extend_schema(
        operation_id="config_export",
        parameters=[IF_NONE_MATCH, etag_header(200)],
        responses=ConfigFileSerializer,
    )
    def export(self, request: Request, **path: str) -> Response:
        """Export the configuration. The file applies back with no change."""
        if cached := not_modified(request, f'"{self.tenant.config_version}"'):
            return cached
        exported = export_file(self.actor, self.tenant)
        return Response(ConfigFileSerializer(exported).data, headers={"ETag": f'"{exported.version}"'})

    @extend_schema(
        operation_id="config_apply", parameters=[IF_MATCH, etag_header(200)], responses=AppliedSerializer
    )
    def apply(self, request: Request, **path: str) -> Response:
        """Make the tenant match a file, all at once or not at all. Its mistakes come in `fields.file`."""
        values = self.validated(self.body())
        applied = apply_file(self.actor, values.pop("file").encode(), within=self._locked, **values)
        return Response(AppliedSerializer(applied).data, headers={"ETag": f'"{applied.version}"'})

    @contextmanager
    def _locked(self, config: Config) -> Iterator[None]:
        if config.tenant != self.tenant.slug:
            # Before any look-up, so that it says the same whether or not that tenant exists.
            config.source["tenant"].mistake(
                f'This REST key is of the tenant "{self.tenant.slug}", and can change or create no other.'
            )
            raise config.findings.error()
        with editing(self.actor, self.tenant) as edit:
            require_match(self.request, str(edit.tenant.config_version), "configuration")
            yield
