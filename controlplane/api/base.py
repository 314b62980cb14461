"""The base of every REST resource. It finds the tenant, checks the role and scopes the rows."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.http import Http404
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import mixins
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from controlplane.api.errors import ApiError
from controlplane.api.etags import etag_of, not_modified, require_match
from controlplane.api.filters import FILTERS
from controlplane.api.pagination import Cursor
from controlplane.versions import version_of
from tenants.actions.editing import Edit, editing, refuse_if_taken, suggestion
from tenants.models import Configured, RestKey, Retirable, Tenant
from tenants.roles import Actor, Permission
from tenants.scoping import TenantScoped

# In a path, this stands for the tenant of the key that is sent.
OWN_TENANT = "-"


class TenantEndpoint(GenericViewSet[Any]):
    """What is one to a tenant, and so has no list."""

    # Every request needs this. Writes also need what their action asks for.
    permission: ClassVar[Permission]
    # The actions that answer with a file, whose type no renderer offers to `Accept`.
    file_actions: ClassVar[tuple[str, ...]] = ()

    http_method_names = ["get", "head", "post", "patch", "delete"]

    tenant: Tenant
    actor: Actor

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        key = request.auth
        if not isinstance(key, RestKey) or kwargs["tenant"] not in (key.tenant.slug, OWN_TENANT):
            raise Http404
        self.tenant, self.actor = key.tenant, key.as_actor()
        self.actor.require(self.permission, self.tenant.pk)
        self._refuse_unknown_parameters()

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force or self.action in self.file_actions)

    def body(self, *, optional: bool = False) -> dict[str, Any]:
        """The request's JSON. Read before taking the lock, and only for those who may write."""
        self.actor.require(Permission.WRITE_CONFIG, self.tenant.pk)
        if optional and not self.request.body:
            return {}
        if self.request.stream is None:
            raise ApiError(400, "invalid_json", "Send a JSON object as the body.")
        return dict(self.request.data)

    def validated(self, data: Mapping[str, Any], *, partial: bool = False) -> dict[str, Any]:
        serializer = self.get_serializer(data=data, partial=partial)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)

    def query_parameters(self) -> tuple[str, ...]:
        return ()

    def _refuse_unknown_parameters(self) -> None:
        """A mistyped filter must not answer with everything."""
        known = self.query_parameters()
        for name in self.request.query_params:
            if name not in known:
                hint = suggestion(name[:100], known) if known else "This request takes none."
                raise ValidationError({name[:100]: f"There is no such parameter. {hint}"})


class TenantViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, TenantEndpoint):
    model: ClassVar[type[TenantScoped]]
    # What the serializer reads beyond the row itself.
    prefetch: ClassVar[tuple[str, ...]] = ()
    filterset_class: ClassVar[Any] = None

    pagination_class = Cursor
    filter_backends = [DjangoFilterBackend]
    lookup_url_kwarg = "id"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.filterset_class is None and "model" in vars(cls):
            cls.filterset_class = FILTERS.get(cls.model)

    def get_queryset(self) -> QuerySet[Any]:
        if getattr(self, "swagger_fake_view", False):
            # Building the schema asks for the model, with no request behind it.
            return self.model.unscoped.none()
        return self.rows().prefetch_related(*self.prefetch)

    def rows(self) -> QuerySet[Any]:
        return self.model.of(self.tenant)

    def retrieve(self, request: Request, *args: Any, **path: Any) -> Response:
        target = self.get_object()
        shown = self.get_serializer(target).data
        if not isinstance(target, Configured):
            return Response(shown)
        etag = etag_of(target, shown)
        return not_modified(request, etag) or Response(shown, headers={"ETag": etag})

    def query_parameters(self) -> tuple[str, ...]:
        if self.action != "list":
            return ()
        return (*Cursor.parameters, *(self.filterset_class.base_filters if self.filterset_class else ()))


class ConfigViewSet(TenantViewSet):
    """Adds POST and DELETE. The look-up, `If-Match` and the action all run under the tenant's lock."""

    permission = Permission.READ_CONFIG
    _has_matched = False

    def remove(self, edit: Edit, target: Any) -> None:
        raise NotImplementedError

    def add(self, edit: Edit, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Create the object, and return the response's body."""
        raise NotImplementedError

    def rows(self) -> QuerySet[Any]:
        return self.model.active(self.tenant) if issubclass(self.model, Retirable) else super().rows()

    def get_object(self) -> Any:
        """A write's first look-up checks `If-Match`, so make it inside `editing`."""
        target = super().get_object()
        if self.request.method not in SAFE_METHODS and not self._has_matched:
            require_match(self.request, version_of(target), target.noun)
            self._has_matched = True
        return target

    def write(self, change: Callable[[Edit], Mapping[str, Any]], status: int = 200) -> Response:
        """Reply with what `change` returns, which is one of this resource's objects, and with its ETag."""
        # The version follows from the change rows, so it is read after the edit and still under its lock.
        with transaction.atomic():
            with editing(self.actor, self.tenant) as edit:
                body = change(edit)
            response = Response(body, status=status)
            address = {self.lookup_field: body.get(self.lookup_url_kwarg or "id")}
            if target := self.get_queryset().filter(**address).first():
                assert self.serializer_class
                shown = self.serializer_class(target, context=self.get_serializer_context()).data
                response["ETag"] = etag_of(target, shown)
            return response

    def create(self, request: Request, **path: str) -> Response:
        values = self.validated(self.body())
        return self.write(lambda edit: self.add(edit, values), status=201)

    def destroy(self, request: Request, **path: str) -> Response:
        try:
            with editing(self.actor, self.tenant) as edit:
                self.remove(edit, self.get_object())
        except ValidationError as error:
            raise ApiError(409, "in_use", " ".join(error.messages)) from None
        return Response(status=204)


class NamedViewSet(ConfigViewSet):
    """Configuration that is addressed by name. Adds PATCH."""

    lookup_field = lookup_url_kwarg = "name"
    lookup_value_converter = "str"

    def save(self, edit: Edit, values: Mapping[str, Any]) -> Configured:
        raise NotImplementedError

    def add(self, edit: Edit, values: Mapping[str, Any]) -> Mapping[str, Any]:
        name = self.lookup_url_kwarg
        refuse_if_taken(self.rows().filter(**{self.lookup_field: values[name]}), name)
        return dict(self.get_serializer(self.save(edit, values)).data)

    def partial_update(self, request: Request, **path: str) -> Response:
        name, changes = self.lookup_url_kwarg, self.body()

        def change(edit: Edit) -> Mapping[str, Any]:
            current = self.get_serializer(self.get_object()).data
            values = self.validated({**current, **changes})
            if values[name] != current[name]:
                raise ValidationError({name: "This cannot change. Add a new one, and delete this one."})
            return dict(self.get_serializer(self.save(edit, values)).data)

        return self.write(change)
