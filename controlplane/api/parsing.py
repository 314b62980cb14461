"""Reading a request's JSON body."""

from collections.abc import Mapping
from typing import IO, Any

import jiter
from rest_framework.parsers import BaseParser

from controlplane.api.errors import ApiError
from controlplane.serving.body_cap import MAX_BODY_BYTES


class StrictJSONParser(BaseParser):
    media_type = "application/json"

    def parse(
        self,
        stream: IO[bytes],
        media_type: str | None = None,
        parser_context: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        body = stream.read(MAX_BODY_BYTES + 1)
        if len(body) > MAX_BODY_BYTES:
            raise ApiError(413, "body_too_large", f"A body may hold at most {MAX_BODY_BYTES // 1024} KiB.")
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
