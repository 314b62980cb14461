"""The fixture server's tools. Those named test_* are the ones that the conformance scenarios call."""

import base64
import io
import json
import struct
import wave
import zlib
from collections import Counter

import anyio
import mcp_types as types
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

DEFINITIONS, HANDLERS = {}, {}
counts = Counter()
FAILS_ON_PURPOSE = "This tool fails on purpose."
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def tool(properties=None, required=(), schema=None, **definition):
    def register(handler):
        inputs = {"type": "object", "properties": properties or {}, "required": [*required], **(schema or {})}
        name = handler.__name__
        DEFINITIONS[name] = {
            "name": name,
            "description": handler.__doc__,
            "inputSchema": inputs,
            **definition,
        }
        HANDLERS[name] = handler
        return handler

    return register


def text(words):
    return {"type": "text", "text": words}


def says(words):
    return {"content": [text(words)]}


def embedded(uri, words):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": words}}


def is_modern(context):
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def _png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(b"\0\xff\0\0"), b"IEND"])
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks)).decode()


def _wav():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return base64.b64encode(file.getvalue()).decode()


IMAGE = {"type": "image", "mimeType": "image/png", "data": _png()}


class InputRequired(Exception):
    """Ends one round of a modern request."""


_ASKABLE = {
    "elicitation/create": (types.ElicitRequest, types.ElicitResult),
    "sampling/createMessage": (types.CreateMessageRequest, types.CreateMessageResult),
    "roots/list": (types.ListRootsRequest, types.ListRootsResult),
}


async def ask(context, key, method, **params):
    """The client's answer: by a request in the legacy revisions, by another round in the modern one."""
    request = {"method": method, "params": params}
    if is_modern(context):
        answers = json.loads(context.params.get("requestState") or "{}")
        answers |= context.params.get("inputResponses") or {}
        if key not in answers:
            raise InputRequired({"inputRequests": {key: request}, "requestState": json.dumps(answers)})
        return answers[key]
    request_type, result_type = _ASKABLE[method]
    answer = await context.session.send_request(
        request_type.model_validate(request),
        result_type,
        metadata=ServerMessageMetadata(related_request_id=context.request_id),
    )
    return answer.model_dump(mode="json", by_alias=True, exclude_none=True)


async def elicit(context, message, properties, key="form"):
    schema = {"type": "object", "properties": properties}
    answer = await ask(context, key, "elicitation/create", message=message, requestedSchema=schema)
    return f"{answer['action']}: {json.dumps(answer.get('content'), sort_keys=True)}"


async def _sample(context, prompt):
    messages = [{"role": "user", "content": text(prompt)}]
    answer = await ask(context, "sample", "sampling/createMessage", messages=messages, maxTokens=100)
    return answer["content"]["text"]


@tool({"text": STRING}, ["text"], annotations={"readOnlyHint": True}, title="Echo")
async def echo(context, **arguments):
    """Says its text back."""
    return says(arguments["text"])


@tool(
    {"a": INTEGER, "b": INTEGER},
    ["a", "b"],
    outputSchema={"type": "object", "properties": {"sum": INTEGER}, "required": ["sum"]},
)
async def add(context, a, b):
    """Adds two numbers, with a structured result."""
    return says(str(a + b)) | {"structuredContent": {"sum": a + b}, "_meta": {"example.com/unit": "apples"}}


@tool({"region": STRING | {"x-mcp-header": "Region"}}, ["region"])
async def locate(context, region):
    """Takes an argument that the modern revision mirrors into a header."""
    return says(region)


@tool({"key": STRING})
async def count(context, key=""):
    """Says how often it has been called with this key."""
    counts[f"count:{key}"] += 1
    return says(str(counts[f"count:{key}"]))


@tool({"steps": INTEGER, "seconds": {"type": "number"}})
async def slow(context, steps=3, seconds=0.02):
    """Reports progress at each step, and pauses after it."""
    for step in range(1, steps + 1):
        await context.session.report_progress(step, steps, f"step {step}")
        await anyio.sleep(seconds)
    return says("done")


@tool({"key": STRING})
async def wait_for_cancel(context, key=""):
    """Reports progress once, and then waits until it is cancelled."""
    counts[f"waiting:{key}"] += 1
    try:
        await context.session.report_progress(0)
        await anyio.sleep_forever()
    finally:
        counts[f"cancelled:{key}"] += 1


@tool()
async def log(context):
    """Logs one message at each of debug, info, warning and error."""
    for level in ("debug", "info", "warning", "error"):
        await context.lifespan_context.log(context, level, f"at {level}")
    return says("logged")


@tool()
async def list_roots(context):
    """Says the client's roots."""
    answer = await ask(context, "roots", "roots/list")
    return says(" ".join(root["uri"] for root in answer["roots"]))


@tool()
async def interview(context):
    """Asks the user, and then the client's model about the answer."""
    answer = await elicit(context, "Who are you?", {"username": STRING})
    return says(await _sample(context, answer))


@tool({"name": STRING, "present": {"type": "boolean"}}, ["name"])
async def change_lists(context, name, present=True):
    """Adds or removes a tool, a prompt and a resource of this name, and announces it."""
    await context.lifespan_context.change_lists(name, present)
    return says("changed")


@tool({"uri": STRING}, ["uri"])
async def update_resource(context, uri):
    """Tells its subscribers that a resource has changed."""
    await context.lifespan_context.update_resource(uri)
    return says("updated")


@tool()
async def test_simple_text(context):
    """Returns text."""
    return says("Some plain text.")


@tool()
async def test_image_content(context):
    """Returns an image."""
    return {"content": [IMAGE]}


@tool()
async def test_audio_content(context):
    """Returns a sound."""
    return {"content": [{"type": "audio", "mimeType": "audio/wav", "data": _wav()}]}


@tool()
async def test_embedded_resource(context):
    """Returns a resource."""
    return {"content": [embedded("test://embedded-resource", "Inside a result.")]}


@tool()
async def test_multiple_content_types(context):
    """Returns text, an image and a resource."""
    return {"content": [text("Three kinds."), IMAGE, embedded("test://mixed-content-resource", "The third.")]}


@tool()
async def test_tool_with_logging(context):
    """Logs three messages."""
    for words in ("starting", "working", "finishing"):
        await context.lifespan_context.log(context, "info", words)
    return says("logged")


@tool()
async def test_tool_with_progress(context):
    """Reports progress three times."""
    return await slow(context, seconds=0.05)


@tool()
async def test_error_handling(context):
    """Always fails."""
    return says(FAILS_ON_PURPOSE) | {"isError": True}


@tool({"prompt": STRING}, ["prompt"])
async def test_sampling(context, prompt):
    """Asks the client's model."""
    return says(await _sample(context, prompt))


@tool({"message": STRING}, ["message"])
async def test_elicitation(context, message):
    """Asks the user."""
    return says(await elicit(context, message, {"username": STRING, "email": STRING}))


@tool()
async def test_elicitation_sep1034_defaults(context):
    """Asks the user, with a default of each type."""
    properties = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    return says(await elicit(context, "Check these.", properties))


@tool()
async def test_elicitation_sep1330_enums(context):
    """Asks the user, with each form of choice."""
    untitled = STRING | {"enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Value {number}"} for number in (1, 2, 3)]
    properties = {
        "untitledSingle": untitled,
        "titledSingle": STRING | {"oneOf": titled},
        "legacyEnum": STRING | {"enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": untitled},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return says(await elicit(context, "Choose.", properties))


@tool()
async def test_reconnection(context):
    """Closes its stream where the revision allows, so that the client must come back for the result."""
    if context.close_sse_stream:
        await context.close_sse_stream()
    await anyio.sleep(0.05)
    return says("resumed")


@tool(
    {"name": STRING, "address": {"$ref": "#/$defs/address"}},
    schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"type": "object", "properties": {"street": STRING, "city": STRING}}},
        "additionalProperties": False,
    },
)
async def json_schema_2020_12_tool(context, **arguments):
    """Has a schema with definitions."""
    return says(json.dumps(arguments))
