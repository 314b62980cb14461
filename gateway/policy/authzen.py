"""Asks a tenant's AuthZEN decision points. They learn who calls what, and never see a prompt."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jiter
import msgspec

from gateway import outbound
from gateway.identity.callers import Caller
from gateway.journal.content import redacted_piece
from gateway.journal.errors import Stale
from gateway.journal.ids import new_id
from gateway.llm.view import Request
from gateway.pipeline import Gate
from gateway.policy.findings import Findings
from gateway.policy.guardrails import storage_scanner
from gateway.policy.names import observers_first, shown_name
from gateway.policy.other_models import other_models
from gateway.refusals import Code
from gateway.worker import Worker
from tenants.models import BackendKind
from tenants.policies.rules import Authzen
from tenants.policies.selection import Policy, Rules
from tenants.snapshot import Target

EVALUATION_PATH = "/access/v1/evaluation"
MAX_ANSWER_BYTES = 64 * 1024


class _Resource(msgspec.Struct, frozen=True):
    type: str
    id: str
    # Made only if the gate is reached.
    properties: Callable[[Authzen], dict[str, Any]]


def model_gates(
    worker: Worker,
    caller: Caller,
    session: str | None,
    request: Request,
    targets: Sequence[Target],
    findings: Findings,
) -> list[Gate]:
    if not (policies := caller.rules.compiled(_for_models)):
        return []

    def resource(model: str, upstream: list[str | None]) -> _Resource:
        name = shown_name(caller, model)
        properties = {
            "targets": [
                {"backend": target.backend.name, "model": renamed or name}
                for target, renamed in zip(targets, upstream, strict=True)
            ],
            "stream": request.stream,
            "estimated_input_tokens": request.estimated_input_tokens,
            "output_limit": request.output_limit,
        }
        return _Resource("model", name, lambda _: properties)

    resources = [
        resource(request.model, [target.model for target in targets]),
        *(resource(other, [None] * len(targets)) for other in other_models(request)),
    ]
    return [
        partial(_gate, worker, caller, session, policy, each, findings)
        for policy in policies
        for each in resources
    ]


def tool_gates(
    worker: Worker, caller: Caller, session: str | None, tool: str, arguments: Any, findings: Findings
) -> list[Gate]:
    if not (policies := caller.rules.compiled(_for_tools)):
        return []

    def properties(spec: Authzen) -> dict[str, Any]:
        if not spec.send_arguments:
            return {}
        return {"arguments": msgspec.Raw(redacted_piece(arguments, storage_scanner(caller)).data)}

    resource = _Resource("tool", shown_name(caller, tool), properties)
    return [partial(_gate, worker, caller, session, policy, resource, findings) for policy in policies]


def _for_models(rules: Rules) -> list[Policy[Authzen]]:
    return [policy for policy in observers_first(rules.of(Authzen)) if policy.spec.calls != "tools"]


def _for_tools(rules: Rules) -> list[Policy[Authzen]]:
    return [policy for policy in observers_first(rules.of(Authzen)) if policy.spec.calls != "models"]


async def _gate(
    worker: Worker,
    caller: Caller,
    session: str | None,
    policy: Policy[Authzen],
    resource: _Resource,
    findings: Findings,
) -> None:
    # Admission would notice a change too late: after the question went to a point that may be retired.
    current = await worker.snapshots.current(caller.snapshot.keys.tenant)
    if current is None or current.version != caller.snapshot.version:
        raise Stale
    tool, request_id = resource.id if resource.type == "tool" else None, new_id()
    question = _question(caller, session, policy, resource)
    try:
        allowed = await _evaluate(worker, caller, policy.spec, question, request_id)
    except outbound.Unreachable as cause:
        reason = f"got no decision from its decision point: {cause}. Try again, or tell an administrator."
        findings.refuse(policy, reason, Code.DECISION_POINT_UNAVAILABLE, tool=tool)
        return
    if not allowed:
        reason = (
            f'does not allow this call to the {resource.type} "{resource.id}": its decision point denied '
            f"request {request_id}. Do without it, or ask an administrator for access."
        )
        findings.refuse(policy, reason, tool=tool)


def _question(caller: Caller, session: str | None, policy: Policy[Authzen], resource: _Resource) -> bytes:
    principal, token = caller.principal, caller.token
    who = {
        "team": principal.team or None,
        "on_behalf_of": principal.subject or None,
        "scopes": sorted(principal.scopes),
        "issuer": token and token.issuer,
        "instance": token and token.instance,
        "actors": (token and token.actors) or None,
    }
    properties = _present(resource.properties(policy.spec))
    context = {"tenant": caller.snapshot.keys.tenant, "policy": policy.name, "session": session}
    return msgspec.json.encode(
        {
            "subject": {"type": "agent", "id": principal.agent, "properties": _present(who)},
            "action": {"name": f"{resource.type}s/call"},
            "resource": {"type": resource.type, "id": resource.id, "properties": properties},
            "context": _present(context),
        }
    )


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


async def _evaluate(worker: Worker, caller: Caller, spec: Authzen, question: bytes, request_id: str) -> bool:
    """Raises Unreachable for anything but a clear decision."""
    backend = caller.snapshot.backends.get(spec.backend)
    if backend is None or backend.kind != BackendKind.AUTHZEN:
        raise outbound.Unreachable(f'there is no backend "{spec.backend}" of kind authzen')
    headers = {"X-Request-ID": request_id}
    if backend.api_key:
        headers["Authorization"] = f"Bearer {backend.api_key}"
    url = backend.url.rstrip("/").removesuffix(EVALUATION_PATH) + EVALUATION_PATH
    answer = await outbound.ask(
        worker.client_for(backend), url, question, headers, spec.timeout_seconds, MAX_ANSWER_BYTES
    )
    try:
        document = jiter.from_json(answer, catch_duplicate_keys=True)
    except ValueError:
        document = None
    decision = document.get("decision") if isinstance(document, dict) else None
    if not isinstance(decision, bool):
        raise outbound.Unreachable('its answer has no "decision" of true or false')
    return decision
