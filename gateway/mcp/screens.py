"""Guardrails for what passes between a backend and a client besides a request and its reply."""

from collections.abc import Mapping

from gateway.identity.callers import Caller
from gateway.mcp.outlets import Outlet, unanswered
from gateway.mcp.wire import Json
from gateway.policy.findings import Findings
from gateway.policy.guardrails import screen_arguments, screen_result
from gateway.refusals import Refusal


async def notify_screened(
    outlet: Outlet, caller: Caller, name: str, method: str, params: Json, findings: Findings
) -> None:
    """A notification that a guardrail blocks is dropped."""
    try:
        params = screen_result(caller, name, params, findings)
    except Refusal:
        return
    await outlet.notify(method, params)


async def ask_screened(
    outlet: Outlet, caller: Caller, name: str, requests: Mapping[str, Json], findings: Findings
) -> Mapping[str, Json]:
    """Questions count as a tool's results, and their answers as its arguments."""
    try:
        answers = await outlet.ask(
            {key: screen_result(caller, name, each, findings) for key, each in requests.items()}
        )
        return {key: screen_arguments(caller, name, each, findings) for key, each in answers.items()}
    except Refusal:
        # The backend is not told of the tenant's policies.
        return unanswered(requests, "The gateway did not pass this on.")
