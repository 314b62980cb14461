"""Backends, models and agents, with the field names of the config file."""

from collections.abc import Mapping
from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.base import NamedViewSet
from controlplane.api.fields import Dollars, Flag, OneOf, StrictSerializer, Text
from controlplane.backend_trial import Trial, try_backend
from tenants.actions.agents import retire_agent, save_agent
from tenants.actions.backends import SETTINGS, read_settings, retire_backend, save_backend
from tenants.actions.editing import Edit
from tenants.actions.routes import MAX_TARGETS, retire_route, save_route
from tenants.models import TOOL_KINDS, Agent, Backend, BackendKind, ModelRoute
from tenants.policies.shapes import given_fields
from tenants.roles import Permission

MAX_GRANTS = 256


class BackendSerializer(StrictSerializer):
    name = Text()
    kind = OneOf(BackendKind.choices)
    url = Text(help_text="What the vendor's SDK takes as its base URL.")
    api_key = Text(
        write_only=True,
        required=False,
        allow_blank=True,
        help_text="Leave it out to keep the stored key. An empty string removes it.",
    )
    has_api_key = serializers.BooleanField(read_only=True)
    created_at = serializers.DateTimeField(read_only=True)

    def explain_unknown(self, name: str) -> str:
        if name == "api_key_env":
            return "Only the command line reads environment variables. Send the key as api_key."
        return super().explain_unknown(name)

    def writable_names(self) -> list[str]:
        return [*super().writable_names(), *SETTINGS]

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        own = {name: value for name, value in data.items() if name not in SETTINGS}
        settings = {name: data[name] for name in SETTINGS if name in data}
        return {**super().to_internal_value(own), "settings": settings}

    def to_representation(self, backend: Backend) -> dict[str, Any]:
        is_tool = backend.kind in TOOL_KINDS
        settings = given_fields(backend.tool_settings(), with_defaults=True) if is_tool else {}
        return {**super().to_representation(backend), **settings}


class TrialSerializer(serializers.Serializer[Trial]):
    ok = serializers.BooleanField()
    message = serializers.CharField(help_text="What was found or, unless all is well, what to check.")
    models = serializers.ListField(child=serializers.CharField(), help_text="Those that a provider lists.")


class Backends(NamedViewSet):
    """The providers and tool servers that calls go to."""

    model = Backend
    serializer_class = BackendSerializer

    def save(self, edit: Edit, values: Mapping[str, Any]) -> Backend:
        kind, fields = values["kind"], values["settings"]
        if kind not in TOOL_KINDS:
            # The stored settings go with the kind, so only those that were sent are a mistake.
            fields = {name: value for name, value in fields.items() if name in self.request.data}
        return save_backend(edit, **{**values, "settings": read_settings(kind, fields)})

    def remove(self, edit: Edit, target: Backend) -> None:
        retire_backend(edit, target)

    @extend_schema(request=None, responses=TrialSerializer)
    @action(detail=True, methods=["post"])
    def test(self, request: Request, **path: str) -> Response:
        """Ask the backend for its models or tools. One that fails still gives 200, with `ok` false."""
        self.actor.require(Permission.WRITE_CONFIG, self.tenant.pk)
        return Response(TrialSerializer(try_backend(self.get_object())).data)


class TargetSerializer(StrictSerializer):
    backend = Text()
    model = Text(default="", allow_blank=True, help_text="Empty keeps the caller's.")


class PriceSerializer(StrictSerializer):
    """USD per million tokens. Cached input and cache writes default to the input price."""

    input = Dollars()
    cached_input = Dollars(required=False)
    cache_write = Dollars(required=False)
    output = Dollars()


@extend_schema_serializer(component_name="Model")
class RouteSerializer(StrictSerializer):
    name = Text(help_text="What agents ask for. A * matches any run of characters.")
    targets = serializers.ListSerializer[Any](
        child=TargetSerializer(), max_length=MAX_TARGETS, help_text="In fallback order."
    )
    price = PriceSerializer(required=False, allow_null=True)
    created_at = serializers.DateTimeField(read_only=True)


class Routes(NamedViewSet):
    """The model names that agents ask for, and where those calls go."""

    model = ModelRoute
    serializer_class = RouteSerializer
    prefetch = ("targets__backend",)
    # A model's name may hold slashes.
    lookup_value_converter = "path"

    def save(self, edit: Edit, values: Mapping[str, Any]) -> ModelRoute:
        targets = [(target["backend"], target["model"]) for target in values["targets"]]
        return save_route(edit, name=values["name"], targets=targets, price=values.get("price"))

    def remove(self, edit: Edit, target: ModelRoute) -> None:
        retire_route(edit, target)


class BackendNames(serializers.ListField):
    child = Text()

    def to_representation(self, data: Any) -> list[str]:
        return sorted(backend.name for backend in data.all())


class AgentSerializer(StrictSerializer):
    name = Text()
    backends = BackendNames(
        required=False, max_length=MAX_GRANTS, help_text="The tool backends that it may use."
    )
    allow_unsigned = Flag(required=False)
    allow_personal_keys = Flag(
        required=False, help_text="Members may make their own keys for it. Turning it off revokes none."
    )
    team = Text(
        required=False, allow_blank=True, help_text="Agents of a team share the limits that are per team."
    )
    created_at = serializers.DateTimeField(read_only=True)


class Agents(NamedViewSet):
    """The programs that call through the tenant's endpoint. Deleting one revokes its keys."""

    model = Agent
    serializer_class = AgentSerializer
    prefetch = ("backends",)

    def save(self, edit: Edit, values: Mapping[str, Any]) -> Agent:
        return save_agent(edit, **values)

    def remove(self, edit: Edit, target: Agent) -> None:
        retire_agent(edit, target)
