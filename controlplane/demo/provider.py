"""The demo's stand-in provider. It is no model: it repeats what it was told, and counts words as tokens."""

import asyncio
import json
import time
from typing import Any

from aiohttp import web

from gateway.journal.ids import new_id
from gateway.llm.dialects import CHAT

MODEL = "stand-in"
_LABEL = "This is Countersign's built-in stand-in, not a real model."

routes = web.RouteTableDef()


@routes.get("/v1/models")
async def _list_models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})


@routes.post("/v1/chat/completions")
async def _complete(request: web.Request) -> web.StreamResponse:
    asked = await request.json()
    message = _answer(asked)
    indexes = range(int(asked.get("n") or 1))
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    prompt, output = (
        len(json.dumps(asked["messages"]).split()),
        len(json.dumps(message).split()) * len(indexes),
    )
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    envelope = {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": MODEL}
    if not asked.get("stream"):
        choices = [{"index": index, "message": message, "finish_reason": finish_reason} for index in indexes]
        return web.json_response(
            {**envelope, "object": "chat.completion", "choices": choices, "usage": usage}
        )

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)

    async def send(**fields: Any) -> None:
        await response.write(
            f"data: {json.dumps({**envelope, 'object': 'chat.completion.chunk', **fields})}\n\n".encode()
        )

    for delta, reason in [*((delta, None) for delta in _deltas(message)), ({}, finish_reason)]:
        await send(choices=[{"index": index, "delta": delta, "finish_reason": reason} for index in indexes])
        await asyncio.sleep(0.01)
    await send(choices=[], usage=usage)
    await response.write(b"data: [DONE]\n\n")
    return response


def _answer(asked: dict[str, Any]) -> dict[str, Any]:
    last = CHAT.read_message(asked["messages"][-1])
    if asked.get("tools") and last.role == "user":
        function = {"name": asked["tools"][0].get("function", {}).get("name", ""), "arguments": "{}"}
        call = {"id": f"call_{new_id()[-12:]}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}
    speaker = "The tool" if last.role == "tool" else "You"
    return {"role": "assistant", "content": f"{_LABEL} {speaker} said: {last.text[:200]}"}


def _deltas(message: dict[str, Any]) -> list[dict[str, Any]]:
    if calls := message.get("tool_calls"):
        return [{"role": "assistant", "tool_calls": [{"index": 0, **calls[0]}]}]
    first, *rest = message["content"].split(" ")
    return [{"role": "assistant", "content": first}, *({"content": f" {word}"} for word in rest)]
