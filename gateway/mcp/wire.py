"""What MCP's revisions share on the wire, and where they differ. No I/O."""

import base64
import binascii
import re
from typing import Any

import msgspec

Json = dict[str, Any]
RequestId = str | int

MODERN = "2026-07-28"
# The revisions that have sessions, the newest first.
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
# From this one on, a client takes an event with no data, which only gives it an id to resume by.
RESUMES_FROM = "2025-11-25"

# Keys of `_meta` in the modern revision.
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # in the legacy revisions. The modern one says INVALID_PARAMS.
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

# By method, the parameter that the modern revision mirrors into Mcp-Name.
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
# Each announcement of a changed list, with the name by which a modern client asks for it.
LIST_CHANGES = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}
RESOURCE_UPDATED = "notifications/resources/updated"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

_PLAIN_HEADER = re.compile(r"(?!=\?base64\?.*\?=\Z)(?:[!-~](?:[ -~]*[!-~])?)?")


class RpcError(Exception):
    """A JSON-RPC error, and the HTTP status that it takes where a revision sets one."""

    def __init__(self, code: int, message: str, data: Any = None, *, status: int = 200) -> None:
        super().__init__(message)
        self.code, self.message, self.data, self.status = code, message, data, status

    def as_json(self) -> Json:
        data = {} if self.data is None else {"data": self.data}
        return {"code": self.code, "message": self.message, **data}


class Reply(msgspec.Struct, frozen=True, gc=False):
    """A backend's last word on a request: the JSON text of its result object, or of its error object."""

    text: bytes
    is_error: bool = False


def to_header(value: str) -> str:
    if _PLAIN_HEADER.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode()).decode()}?="


def from_header(value: bytes) -> str | None:
    """None if it is malformed."""
    try:
        if value.startswith(b"=?base64?") and value.endswith(b"?="):
            return base64.b64decode(value[9:-2], validate=True).decode()
        return value.decode("ascii")
    except binascii.Error, UnicodeError:
        return None
