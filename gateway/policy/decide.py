"""Decides a model call from its neutral view and a snapshot. No I/O."""

from gateway.identity.callers import Caller
from gateway.llm.view import Request
from gateway.refusals import Code, Refusal
from tenants.keys import Scope
from tenants.snapshot import Route


def choose_route(caller: Caller, request: Request) -> Route:
    caller.require(Scope.CHAT)
    route = caller.snapshot.route_for(request.model)
    if route is None:
        raise Refusal(
            Code.MODEL_NOT_FOUND,
            f'There is no model "{request.model}" here. GET /v1/models lists the ones that there are.',
            parameter="model",
        )
    return route
