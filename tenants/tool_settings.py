"""How the gateway treats a tool backend."""

from typing import Annotated

from msgspec import Meta

from tenants.policies.base import Patterns, Spec
from tenants.tool_auth import Auth


class ToolSettings(Spec, frozen=True, kw_only=True):
    consequential: Annotated[
        Patterns,
        Meta(description="Its own names of the tools for which a call with the same arguments is a retry."),
    ] = []
    retry_window_seconds: Annotated[
        int, Meta(ge=1, le=86_400, description="How long after a consequential call that holds.")
    ] = 600
    pin_tools: Annotated[
        bool, Meta(description="Withhold a new or changed tool until an admin accepts it.")
    ] = False
    timeout_seconds: Annotated[int, Meta(ge=1, le=3600, description="A call's total deadline.")] = 60
    max_concurrent: Annotated[
        int, Meta(ge=1, le=10_000, description="How many calls each worker sends it at once.")
    ] = 256
    auth: Annotated[Auth, Meta(description="The credential that the backend gets.")] = Auth()
