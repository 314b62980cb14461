"""The OpenAPI document. Anyone may ask for it, so it is built and rendered once in a process."""

from functools import cache
from threading import Lock
from typing import Any

from django.http import HttpResponse
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.plumbing import get_doc
from drf_spectacular.renderers import OpenApiJsonRenderer, OpenApiJsonRenderer2, OpenApiYamlRenderer
from rest_framework.request import Request
from rest_framework.views import APIView

_building = Lock()


def document() -> dict[str, Any]:
    """Shared, so change nothing in it."""
    with _building:
        return _kept()


def build_document() -> dict[str, Any]:
    generator: Any = SchemaGenerator()  # type: ignore[no-untyped-call]
    built: dict[str, Any] = generator.get_schema(public=True)
    descriptions: dict[str, str] = {}
    for path, _, method, view in sorted(generator.endpoints, key=lambda endpoint: len(endpoint[0])):
        for tag in built["paths"].get(path, {}).get(method.lower(), {}).get("tags", ()):
            descriptions.setdefault(tag, get_doc(view.cls))
    return built | {"tags": [{"name": tag, "description": descriptions[tag]} for tag in sorted(descriptions)]}


_kept = cache(build_document)


@cache
def _rendered(renderer: Any) -> Any:
    return renderer().render(document(), renderer.media_type, {})


class SchemaView(APIView):
    authentication_classes = ()
    renderer_classes = [OpenApiJsonRenderer2, OpenApiJsonRenderer, OpenApiYamlRenderer]
    schema = None

    def get(self, request: Request) -> HttpResponse:
        renderer: Any = type(request.accepted_renderer)
        return HttpResponse(_rendered(renderer), content_type=renderer.media_type)
