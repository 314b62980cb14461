"""Carries out a review on a whole Chat reply, and on the tool calls of a message."""

from collections.abc import Callable
from typing import Any

from gateway.llm.chat.replies import as_object, as_objects, as_text
from gateway.llm.chat.texts import CALL_FIELDS, Path, field_of, is_signed_reasoning, map_texts, signed_field
from gateway.llm.codec import Review
from gateway.llm.view import Request
from gateway.policy.json_text import encode_json

# Fields of a choice that spell its output a second time.
TOKEN_FIELDS = ("logprobs", "token_ids", "text")
_ARGUMENT_FIELDS = {"function": "arguments", "custom": "input"}


def review_reply(document: dict[str, Any], review: Review, request: Request) -> dict[str, Any]:
    choices = document.get("choices")
    if not choices:
        return document
    return document | {"choices": [_review_choice(choice, review, request) for choice in as_objects(choices)]}


def with_texts(document: dict[str, Any], edit: Callable[[str], str]) -> dict[str, Any]:
    choices = [
        choice | {"message": map_texts(choice.get("message"), lambda _, text: edit(text))}
        for choice in as_objects(document.get("choices"))
    ]
    return document | {"choices": choices}


def without_tokens(document: dict[str, Any]) -> dict[str, Any]:
    choices = as_objects(document.get("choices"))
    for choice in choices:
        if has_tokens(choice):
            return document | {"choices": list(map(_without_tokens, choices))}
    return document


def has_tokens(choice: dict[str, Any]) -> bool:
    return any(map(choice.get, TOKEN_FIELDS))


def without_output(document: dict[str, Any]) -> dict[str, Any]:
    errors = [holder.get("error") for holder in (document, *as_objects(document.get("choices")))]
    error = next(filter(None, errors), {"message": "The upstream failed part of the way through its reply."})
    return {name: value for name, value in document.items() if name != "choices"} | {"error": error}


def rule_on_calls(message: dict[str, Any], review: Review) -> tuple[dict[str, Any], str]:
    """The fields of the calls that pass, and the text to add to the message for those that do not."""
    passed: dict[str, Any] = {}
    refusals = []

    def ruled(tool: dict[str, Any], field: str) -> dict[str, Any] | None:
        name, given = tool.get("name"), tool.get(field)
        # Some servers send arguments as an object, which clients would run all the same.
        text = given if type(given) is str else "" if given is None else encode_json(given).decode()
        if type(name) is not str:
            name = "" if name is None else encode_json(name).decode()
        ruling = review.rule(name, text)
        if ruling.refusal:
            refusals.append(ruling.refusal)
            return None
        return tool | {"name": name, field: ruling.arguments}

    calls = as_objects(message.get("tool_calls"))
    kept: list[dict[str, Any]] = []
    for call in calls:
        kinds = [kind for kind in _ARGUMENT_FIELDS if call.get(kind)] or ["function"]
        tools = {kind: ruled(as_object(call.get(kind)), _ARGUMENT_FIELDS[kind]) for kind in kinds}
        if all(tools.values()):
            kept.append(call | tools | ({"index": len(kept)} if "index" in call else {}))
    if kept:
        # Gemini signs only the first of parallel calls, and wants the first that it gets back to be signed.
        if signature := calls[0].get("extra_content"):
            kept[0].setdefault("extra_content", signature)
        passed["tool_calls"] = kept
    if message.get("function_call") and (tool := ruled(as_object(message["function_call"]), "arguments")):
        passed["function_call"] = tool
    gap = "\n\n" if refusals and message.get("content") else ""
    return passed, gap + "\n\n".join(dict.fromkeys(refusals))


def marked_as_refusal(text: str, request: Request) -> dict[str, str]:
    """Clients that asked for JSON would fail to parse the text, unless the message is a refusal."""
    form = as_object(request.parameters.get("response_format")).get("type")
    return {"refusal": text.lstrip()} if form in ("json_schema", "json_object") else {}


def finish_without_calls(reason: Any) -> Any:
    """Clients that are told of tool calls and find none fail, or ask again for ever."""
    return "stop" if reason in CALL_FIELDS else reason


def _review_choice(choice: dict[str, Any], review: Review, request: Request) -> dict[str, Any]:
    original = as_object(choice.get("message"))
    message = {name: value for name, value in original.items() if name not in CALL_FIELDS or not value}
    calls = {name: value for name, value in original.items() if name not in message}
    reviewed = dict(choice)
    if review.screens_text:
        message = _screen_texts(message, review)
    if calls and review.judges_calls:
        calls, refusal = rule_on_calls(original, review)
        if refusal:
            content = message.get("content")
            part = {"type": "text", "text": refusal}
            message["content"] = [*content, part] if type(content) is list else as_text(content) + refusal
            message |= marked_as_refusal(refusal, request)
        if not calls:
            reviewed["finish_reason"] = finish_without_calls(choice.get("finish_reason"))
    if message | calls == original:
        return choice
    if has_tokens(choice):
        review.changes.add("logprobs_removed")
    return _without_tokens(reviewed) | {"message": message | calls}


def _screen_texts(message: dict[str, Any], review: Review) -> dict[str, Any]:
    def edit(path: Path, text: str) -> str:
        return review.text(text, field_of(path))

    def edit_signed(path: Path, block: dict[str, Any]) -> dict[str, Any] | None:
        if not is_signed_reasoning(path, block):
            return None
        edited: dict[str, Any] = map_texts(block, edit, path=path)
        text = block.get(field := signed_field(block))
        if type(text) is str and edited[field] != text:
            edited["signature"] = review.seal.close(text, block["signature"])
            review.changes.add("reasoning_sealed")
        return edited

    return dict(map_texts(message, edit, edit_signed))


def _without_tokens(choice: dict[str, Any]) -> dict[str, Any]:
    return choice | {name: None for name in TOKEN_FIELDS if name in choice}
