"""Chat Completions requests. Only the fields that the gateway acts on are checked; the rest pass through."""

from collections.abc import Mapping
from functools import lru_cache
from types import NoneType
from typing import Any
from urllib.parse import urlsplit

import msgspec

from gateway.llm import estimates
from gateway.llm.limits import MAX_CHOICES, MAX_MESSAGES, MAX_MODEL_NAME, MAX_TOKENS
from gateway.llm.view import Request
from gateway.refusals import Code, Refusal
from tenants.snapshot import Backend

# These report stream usage unasked, and refuse the option that asks for it.
_HOSTS_WITHOUT_STREAM_OPTIONS = {"api.mistral.ai"}
_HOSTS_WITH_COMPLETION_LIMIT = (".api.openai.com", ".openai.azure.com")
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
# llama.cpp puts this before both, and other servers ignore it.
_OVERRIDING_LIMIT_FIELD = "n_predict"
_NO_LIMIT = MAX_TOKENS + 1
_ATTACHMENT_FIELDS = {"image_url": "url", "input_audio": "data", "file": "file_data", "video_url": "url"}

_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode


def read_request(document: dict[str, Any], size: int) -> Request:
    model, messages = document.get("model"), document.get("messages")
    if not isinstance(model, str) or not 0 < len(model) <= MAX_MODEL_NAME or not model.isprintable():
        raise _invalid("model", f"a name of 1 to {MAX_MODEL_NAME} characters")
    if not isinstance(messages, list) or not 0 < len(messages) <= MAX_MESSAGES:
        raise _invalid("messages", f"a list of 1 to {MAX_MESSAGES:,} messages")
    if type(document.get("stream")) not in (bool, NoneType):
        raise _invalid("stream", "true or false")
    if type(document.get("stream_options")) not in (dict, NoneType):
        raise _invalid("stream_options", "an object")
    limit = _output_limit(document)
    parameters = document.copy()
    del parameters["messages"]
    attachments = _attachment_sizes(messages)
    return Request(
        model=model,
        stream=bool(document.get("stream")),
        choices=_integer(document, "n", 1, MAX_CHOICES) or 1,
        output_limit=limit,
        estimated_input_tokens=estimates.input_tokens(size - sum(attachments), len(attachments)),
        messages=messages,
        tools=parameters.pop("tools", None),
        parameters=parameters,
    )


def wants_stream_usage(request: Request) -> bool:
    return (request.parameters.get("stream_options") or {}).get("include_usage") is True


def with_note(body: bytes, request: Request, text: str) -> tuple[bytes, Request]:
    # Many chat templates refuse a system message anywhere but first.
    note = {"role": "user", "content": text}
    fields, added = _split_fields(body), _encode(note)
    fields["messages"] = msgspec.Raw(b"%b,%b]" % (bytes(fields["messages"])[:-1], added))
    return _encode(fields), msgspec.structs.replace(
        request,
        messages=[*request.messages, note],
        estimated_input_tokens=request.estimated_input_tokens + estimates.input_tokens(len(added), 0),
    )


def with_parts(
    body: bytes, request: Request, messages: Mapping[int, Any], fields: Mapping[str, Any]
) -> tuple[bytes, Request]:
    def replaced(originals: list[Any]) -> list[Any]:
        return [messages.get(number, message) for number, message in enumerate(originals)]

    raw = _split_fields(body)
    body = _encode({**raw, **fields, "messages": replaced(_split_list(raw["messages"]))})
    document = {
        **request.parameters,
        "tools": request.tools,
        **fields,
        "messages": replaced(request.messages),
    }
    return body, read_request(document, len(body))


def upstream_body(
    body: bytes, request: Request, backend: Backend, model: str, output_limit: int | None = None
) -> tuple[bytes, list[str]]:
    replaced: dict[str, Any] = {}
    changes = []
    if model != request.model:
        replaced["model"] = model
        changes.append("model")
    if output_limit is not None:
        for name in _fields_over(output_limit, request, backend):
            replaced[name] = output_limit
            changes.append(name)
    if request.stream and not wants_stream_usage(request) and _takes_stream_options(backend.url):
        replaced["stream_options"] = (request.parameters.get("stream_options") or {}) | {
            "include_usage": True
        }
        changes.append("stream_options.include_usage")
    # Every other field keeps its bytes.
    return (_encode(_split_fields(body) | replaced) if replaced else body), changes


def _output_limit(document: dict[str, Any]) -> int | None:
    """The most that any server would take the request to allow, since they differ in which field wins."""
    most = 0
    for name in _LIMIT_FIELDS:
        if document.get(name) is not None:
            limit = _integer(document, name, -MAX_TOKENS, MAX_TOKENS)
            # Local servers take zero or a negative number for no limit.
            most = max(most, limit if limit > 0 else _NO_LIMIT)
    if most and (overriding := document.get(_OVERRIDING_LIMIT_FIELD)) is not None:
        most = max(most, int(overriding) if _is_within(overriding, MAX_TOKENS) else _NO_LIMIT)
    return most if 0 < most < _NO_LIMIT else None


def _fields_over(limit: int, request: Request, backend: Backend) -> list[str]:
    """The fields to set so that no server makes more than `limit` tokens."""
    given = request.parameters
    names = [name for name in _LIMIT_FIELDS if given.get(name) is not None]
    if not names:
        # OpenAI's reasoning models refuse the older name, and many other servers ignore the newer one.
        takes_newer = f".{urlsplit(backend.url).hostname}".endswith(_HOSTS_WITH_COMPLETION_LIMIT)
        names.append("max_completion_tokens" if takes_newer else "max_tokens")
    if given.get(_OVERRIDING_LIMIT_FIELD) is not None:
        names.append(_OVERRIDING_LIMIT_FIELD)
    return [name for name in names if not _is_within(given.get(name), limit)]


def _is_within(value: Any, limit: int) -> bool:
    return type(value) in (int, float) and 1 <= value <= limit


@lru_cache(maxsize=4096)
def _takes_stream_options(url: str) -> bool:
    return urlsplit(url).hostname not in _HOSTS_WITHOUT_STREAM_OPTIONS


def _attachment_sizes(messages: list[Any]) -> list[int]:
    sizes = []
    for message in messages:
        if type(message) is not dict:
            raise _invalid("messages", "a list of objects")
        if type(parts := message.get("content")) is list:
            for part in parts:
                if type(part) is dict and (field := _ATTACHMENT_FIELDS.get(kind := str(part.get("type")))):
                    holder = part.get(kind)
                    data = holder.get(field) if isinstance(holder, dict) else holder
                    sizes.append(len(data) if isinstance(data, str) else 0)
    return sizes


def _integer(document: dict[str, Any], name: str, least: int, most: int) -> int:
    """A field's value, or 0 if it is absent."""
    value = document.get(name)
    if value is None:
        return 0
    if type(value) not in (int, float) or not least <= value <= most or value != int(value):
        raise _invalid(name, f"a whole number from {least:,} to {most:,}")
    return int(value)


def _invalid(name: str, expected: str) -> Refusal:
    return Refusal(Code.INVALID_REQUEST, f'"{name}" must be {expected}.', parameter=name)
