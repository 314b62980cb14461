"""What the OpenAPI schema needs beyond the serializers."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers

from controlplane.api.base import OWN_TENANT, ConfigViewSet
from controlplane.api.examples import BODIES
from tenants.models import Configured

IF_MATCH = OpenApiParameter(
    "If-Match", str, "header", description="An ETag. If that is no longer current, nothing changes: 412."
)
IF_NONE_MATCH = OpenApiParameter(
    "If-None-Match", str, "header", description="An ETag. If that is still current, the answer is 304."
)
_TENANT = OpenApiParameter(
    "tenant", str, "path", description=f"The tenant's slug, or `{OWN_TENANT}` for the key's own."
)
_VERBS = {
    "list": "List",
    "retrieve": "Read",
    "create": "Add",
    "partial_update": "Change",
    "destroy": "Delete",
}


def etag_header(*statuses: int) -> OpenApiParameter:
    return OpenApiParameter("ETag", str, "header", required=True, response=list(statuses))


class ErrorDetailSerializer(serializers.Serializer[Any]):
    code = serializers.CharField(help_text="Stable, for programs.")
    message = serializers.CharField()

    def get_fields(self) -> dict[str, serializers.Field[Any, Any, Any, Any]]:
        # Declared here because `fields` is an attribute of every serializer.
        messages = serializers.ListField(child=serializers.CharField())
        return super().get_fields() | {"fields": serializers.DictField(child=messages)}


class ErrorSerializer(serializers.Serializer[Any]):
    error = ErrorDetailSerializer()


class Schema(AutoSchema):
    def get_auth(self) -> list[dict[str, Any]]:
        # With no DRF permission class, drf-spectacular would add {}, which says that the key is optional.
        return [requirement for requirement in super().get_auth() if requirement]

    def get_summary(self) -> str:
        action = getattr(self.view, "action", None) or self.method
        return _VERBS.get(action) or action.replace("_", " ").capitalize()

    def get_override_parameters(self) -> list[Any]:
        view, action = self.view, getattr(self.view, "action", None)
        parameters = [_TENANT] if "{tenant}" in self.path else []
        if action == "retrieve" and issubclass(getattr(view, "model", object), Configured):
            parameters += [IF_NONE_MATCH, etag_header(200)]
        elif isinstance(view, ConfigViewSet) and self.method != "GET":
            if action in ("create", "partial_update", "rotate"):
                parameters.append(etag_header(200, 201))
            if f"{{{view.lookup_url_kwarg}}}" in self.path:
                parameters.append(IF_MATCH)
        return parameters

    def get_operation(self, *args: Any, **kwargs: Any) -> dict[str, Any] | None:
        operation = super().get_operation(*args, **kwargs)
        if operation:
            error = self.resolve_serializer(ErrorSerializer(), "response").ref
            content = {"application/json": {"schema": error}}
            responses = operation["responses"]
            names = [parameter["name"] for parameter in operation.get("parameters", ())]
            if IF_NONE_MATCH.name in names:
                responses["304"] = {"description": "The ETag in If-None-Match is still current."}
            if IF_MATCH.name in names:
                responses["412"] = {"description": "The ETag in If-Match is not current.", "content": content}
            responses["default"] = {"description": "An error.", "content": content}
            body = operation.get("requestBody", {}).get("content", {}).get("application/json")
            if body and operation["operationId"] in BODIES:
                body["example"] = BODIES[operation["operationId"]]
        return operation


class RestKeyScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "controlplane.api.authentication.RestKeyAuthentication"
    name = "restKey"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
