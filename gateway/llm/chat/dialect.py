"""OpenAI's Chat Completions, and the many servers that imitate it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from gateway.llm.chat import replies, requests, reviewing, texts
from gateway.llm.chat.stream import ChatStreamReader, as_stream
from gateway.llm.chat.stream_editor import ChatStreamEditor
from gateway.llm.codec import Review
from gateway.llm.view import Request
from gateway.refusals import Refusal
from tenants.snapshot import Backend

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatDialect:
    name = "openai-chat"

    read_request = staticmethod(requests.read_request)
    with_note = staticmethod(requests.with_note)
    with_parts = staticmethod(requests.with_parts)
    screen_message = staticmethod(texts.screen_message)
    screen_fields = staticmethod(texts.screen_fields)
    unsealed = staticmethod(texts.unsealed)
    with_texts = staticmethod(reviewing.with_texts)
    review_reply = staticmethod(reviewing.review_reply)
    without_tokens = staticmethod(reviewing.without_tokens)
    without_output = staticmethod(reviewing.without_output)
    upstream_body = staticmethod(requests.upstream_body)
    read_message = staticmethod(replies.read_message)
    read_reply = staticmethod(replies.read_reply)
    error_status = staticmethod(replies.error_status)
    is_error_event = staticmethod(replies.is_error_event)

    def as_stream(self, document: Any, request: Request) -> bytes:
        return as_stream(document, with_usage=requests.wants_stream_usage(request))

    def stream_reader(self, request: Request) -> ChatStreamReader:
        return ChatStreamReader(request.choices, hide_usage=not requests.wants_stream_usage(request))

    def stream_editor(self, review: Review, request: Request) -> ChatStreamEditor:
        return ChatStreamEditor(review, request)

    def endpoint(self, backend: Backend) -> tuple[str, Mapping[str, str]]:
        headers = {"Authorization": f"Bearer {backend.api_key}"} if backend.api_key else {}
        return f"{backend.url.rstrip('/')}/chat/completions", headers

    def error_body(self, refusal: Refusal) -> bytes:
        status = refusal.code.status
        kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
        return msgspec.json.encode(
            {
                "error": {
                    "message": refusal.message,
                    "type": kind,
                    "param": refusal.parameter,
                    "code": refusal.code,
                }
            }
        )

    def error_frame(self, refusal: Refusal) -> bytes:
        return b"data: %b\n\n" % self.error_body(refusal)
