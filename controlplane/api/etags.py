"""ETags, and the request headers that are checked against them.

An object's tag is its version, a dot, and a digest of its JSON. `If-Match` goes by the version alone, so that
what moves by itself, such as a key's last use, renews a cached copy and never stops an edit.
"""

import hashlib
from typing import Any

from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from controlplane.api.errors import ApiError
from controlplane.versions import version_of
from tenants.models import Configured


def etag_of(target: Configured, shown: Any) -> str:
    return tag_of(version_of(target), shown)


def tag_of(version: str, shown: Any) -> str:
    return f'"{version}.{hashlib.sha256(JSONRenderer().render(shown)).hexdigest()[:8]}"'


def not_modified(request: Request, etag: str) -> Response | None:
    """The 304, if the client has this already."""
    if {"*", etag.strip('"')} & _tags(request.headers.get("If-None-Match", "")):
        return Response(status=304, headers={"ETag": etag})
    return None


def require_match(request: Request, version: str, noun: str) -> None:
    """Call it under the tenant's lock."""
    header = request.headers.get("If-Match")
    if header is not None and not {"*", version} & {tag.partition(".")[0] for tag in _tags(header)}:
        message = f"If-Match does not name this {noun} as it is now. Read it again, and send its new ETag."
        raise ApiError(412, "precondition_failed", message)


def _tags(header: str) -> set[str]:
    # A proxy that compresses marks a tag as weak, and a shell eats its quotes. It names the same version.
    return {tag.strip().removeprefix("W/").strip('"') for tag in header.split(",")}
