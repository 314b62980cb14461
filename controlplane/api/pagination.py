"""Lists come under `results`, newest first, with the next page's URL in `next`."""

from collections.abc import Callable
from typing import Any

from rest_framework import serializers
from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from controlplane.dashboard.addresses import public_url
from controlplane.dashboard.paging import PAGE_SIZE, Page, read_page

MAX_PAGE_SIZE = 200


class _Size(serializers.Serializer[Any]):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_PAGE_SIZE, default=PAGE_SIZE)


class Cursor(BasePagination):
    parameters = ("cursor", "limit")

    def paginate_queryset(self, queryset: Any, request: Request, view: APIView | None = None) -> list[Any]:
        return self.paginate(request, lambda size: read_page(request, queryset, size))

    def paginate(self, request: Request, read: Callable[[int], Page]) -> list[Any]:
        size = _Size(data=request.query_params)
        size.is_valid(raise_exception=True)
        page = read(size.validated_data["limit"])
        self._next = page.next and public_url(request, page.next)
        return page.rows

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self._next})

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {
            "type": "object",
            "required": ["results", "next"],
            "properties": {"results": schema, "next": {"type": "string", "format": "uri", "nullable": True}},
        }

    def get_schema_operation_parameters(self, view: APIView) -> list[dict[str, Any]]:
        limit = {"type": "integer", "minimum": 1, "maximum": MAX_PAGE_SIZE, "default": PAGE_SIZE}
        return [
            {"name": "cursor", "in": "query", "description": "From `next`.", "schema": {"type": "string"}},
            {"name": "limit", "in": "query", "schema": limit},
        ]
