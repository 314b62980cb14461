"""Reading a request's JSON body."""

from collections.abc import Mapping
from typing import IO, Any

import jiter
from rest_framework.parsers import BaseParser

from controlplane.api.errors import ApiError
from tenants.config_file import yaml_tree

MAX_BODY_BYTES = 256 * 1024
# JSON's escapes can double a file, and its variables come with it.
MAX_CONFIG_BODY_BYTES = 2 * yaml_tree.MAX_BYTES + 1024 * 1024


def too_large(limit: int) -> ApiError:
    return ApiError(413, "body_too_large", f"A body may hold at most {limit // 1024} KiB.")


class StrictJSONParser(BaseParser):
    media_type = "application/json"
    max_bytes = MAX_BODY_BYTES

    def parse(
        self,
        stream: IO[bytes],
        media_type: str | None = None,
        parser_context: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        body = stream.read(self.max_bytes + 1)
        if len(body) > self.max_bytes:
            raise too_large(self.max_bytes)
        try:
            # jiter bounds the nesting. Decimals keep a price exactly as it was written.
            document = jiter.from_json(
                body, allow_inf_nan=False, catch_duplicate_keys=True, float_mode="decimal"
            )
        except ValueError as error:
            raise ApiError(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
        if not isinstance(document, dict):
            raise ApiError(400, "invalid_json", "The body must be a JSON object.")
        return document


class ConfigFileParser(StrictJSONParser):
    max_bytes = MAX_CONFIG_BODY_BYTES
