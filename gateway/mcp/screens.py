"""Guardrails for what passes between a backend and a client besides a request and its reply."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from gateway.identity.callers import Caller
from gateway.mcp.outlets import Outlet, unanswered
from gateway.mcp.results import mask_content
from gateway.mcp.wire import Json
from gateway.policy.findings import Findings
from gateway.policy.guardrails import guardrails_of, screen_arguments, screen_result
from gateway.refusals import Refusal


async def notify_screened(
    outlet: Outlet, caller: Caller, name: str, method: str, params: Json, findings: Findings
) -> None:
    """A notification that a guardrail blocks is dropped."""
    try:
        params = _screened(screen_result, caller, name, params, findings)
    except Refusal:
        return
    await outlet.notify(method, params)


async def ask_screened(
    outlet: Outlet, caller: Caller, name: str, requests: Mapping[str, Json], findings: Findings
) -> Mapping[str, Json]:
    """Questions count as a tool's results, and their answers as its arguments."""
    try:
        answers = await outlet.ask(
            {key: _screened(screen_result, caller, name, each, findings) for key, each in requests.items()}
        )
        return {
            key: _screened(screen_arguments, caller, name, each, findings) for key, each in answers.items()
        }
    except Refusal:
        # The backend is not told of the tenant's policies.
        return unanswered(requests, "The gateway did not pass this on.")


def _screened(
    screen: Callable[..., Any], caller: Caller, name: str, message: Json, findings: Findings
) -> Json:
    if guardrails_of(caller):
        message = deepcopy(message)  # other listeners may hold parts of it
        mask_content(message, lambda content: screen(caller, name, content, findings))
    return message
