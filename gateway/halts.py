"""The refusals of a caller that a person has halted. They are made without reading the request."""

from collections.abc import Collection

from gateway.receipts.events import Token
from gateway.refusals import Code, Refusal
from tenants.suspensions import WHOLE_TENANT

SUSPENSIONS = (Code.TENANT_SUSPENDED, Code.AGENT_SUSPENDED)
CODES = (*SUSPENSIONS, Code.SESSION_STOPPED)


def suspension_of(agent: str, token: Token | None, suspended: Collection[str]) -> Refusal | None:
    """`suspended` holds a tenant's suspended agents by name, and WHOLE_TENANT if it is suspended itself."""
    # A delegated token calls as its subject's agent, but whoever acts with it is halted too.
    halted = [name for name in (agent, *(token.actors if token else ())) if name in suspended]
    if WHOLE_TENANT in suspended:
        code, what = Code.TENANT_SUSPENDED, "This tenant"
    elif halted:
        code, what = Code.AGENT_SUSPENDED, f'The agent "{halted[0]}"'
    else:
        return None
    return Refusal(code, f"{what} is suspended. No call will pass until an administrator resumes it.")


def session_stopped() -> Refusal:
    return Refusal(
        Code.SESSION_STOPPED, "An administrator stopped this session. It takes no more calls. End the task."
    )
