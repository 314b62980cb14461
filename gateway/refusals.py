"""The errors that the gateway itself gives to agents. Their codes are stable."""

from enum import StrEnum


class Code(StrEnum):
    status: int

    def __new__(cls, code: str, status: int) -> Code:
        member = str.__new__(cls, code)
        member._value_, member.status = code, status
        return member

    INVALID_HOST = "invalid_host", 400
    INVALID_SESSION = "invalid_session", 400
    INVALID_JSON = "invalid_json", 400
    INVALID_REQUEST = "invalid_request", 400
    INVALID_ARGUMENTS = "invalid_arguments", 400
    CANCELLED = "cancelled", 400
    INVALID_API_KEY = "invalid_api_key", 401
    INSUFFICIENT_SCOPE = "insufficient_scope", 403
    POLICY_DENIED = "policy_denied", 403
    BUDGET_EXCEEDED = "budget_exceeded", 403
    PRICE_UNKNOWN = "price_unknown", 403
    LOOP_DETECTED = "loop_detected", 403
    INVALID_ORIGIN = "invalid_origin", 403
    TOOL_WITHHELD = "tool_withheld", 403
    APPROVAL_DENIED = "approval_denied", 403
    APPROVAL_PENDING = "approval_pending", 403
    APPROVAL_REQUIRED = "approval_required", 403
    ADDRESS_NOT_ALLOWED = "address_not_allowed", 403
    TENANT_SUSPENDED = "tenant_suspended", 403
    AGENT_SUSPENDED = "agent_suspended", 403
    SESSION_STOPPED = "session_stopped", 403
    NOT_FOUND = "not_found", 404
    MODEL_NOT_FOUND = "model_not_found", 404
    TOOL_NOT_FOUND = "tool_not_found", 404
    SESSION_NOT_FOUND = "session_not_found", 404
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    SESSION_OPEN = "session_open", 409
    SESSION_QUARANTINED = "session_quarantined", 409
    RETRY_MISMATCH = "retry_mismatch", 409
    OUTCOME_UNKNOWN = "outcome_unknown", 409
    REQUEST_TOO_LARGE = "request_too_large", 413
    UNSUPPORTED_MEDIA_TYPE = "unsupported_media_type", 415
    UNSUPPORTED_ENCODING = "unsupported_encoding", 415
    RATE_LIMITED = "rate_limited", 429
    BUDGET_HELD = "budget_held", 429
    INTERNAL_ERROR = "internal_error", 500
    UPSTREAM_ERROR = "upstream_error", 502
    UPSTREAM_UNREACHABLE = "upstream_unreachable", 502
    UPSTREAM_UNAUTHORIZED = "upstream_unauthorized", 502
    UPSTREAM_REDIRECT = "upstream_redirect", 502
    UPSTREAM_CUT = "upstream_cut", 502
    UPSTREAM_INVALID_REPLY = "upstream_invalid_reply", 502
    UPSTREAM_REPLY_TOO_LARGE = "upstream_reply_too_large", 502
    JOURNAL_UNAVAILABLE = "journal_unavailable", 503
    DECISION_POINT_UNAVAILABLE = "decision_point_unavailable", 503
    OVERLOADED = "overloaded", 503
    DRAINING = "draining", 503
    UPSTREAM_TIMEOUT = "upstream_timeout", 504


class Refusal(Exception):
    """Its message goes to the agent and into the journal, so it names no credential, address or content."""

    # How many seconds a retry should wait, where one can help.
    retry_after = 1
    # The stop reason with which the caller's session is closed, if it is.
    ends_session: str | None = None

    def __init__(self, code: Code, message: str, *, parameter: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.parameter = parameter
