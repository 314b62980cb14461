"""The specs of the policies that say what may be called."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from tenants.policies.base import Label, Moment, Patterns, Spec

Proposed = Annotated[
    bool, Meta(description="Also judge the tool calls that a model proposes for the agent to run itself.")
]


class Models(Spec, frozen=True, kw_only=True):
    """Says which models agents may ask for."""

    allow: Annotated[Patterns | None, Meta(description="If set, only these.")] = None
    deny: Annotated[Patterns, Meta(description="Never these.")] = []


class Tools(Models, frozen=True, kw_only=True):
    """Says which tools agents may call."""

    proposed: Proposed = False


class Arguments(Spec, frozen=True, kw_only=True):
    """Holds a tool's arguments to a JSON Schema."""

    tools: Annotated[Patterns, Meta(description="The tools whose arguments are checked.")]
    schema: Annotated[dict[str, Any], Meta(description="A JSON Schema, with no remote references.")]
    proposed: Proposed = False


class Mission(Spec, frozen=True, kw_only=True):
    """Allows tools by what they are for, until it expires."""

    intents: Annotated[dict[Label, Patterns], Meta(description="Each intent, with the tools that serve it.")]
    allow: Annotated[list[Label], Meta(description="The intents that this mission allows.")]
    expires_at: Annotated[Moment | None, Meta(description="From then on it allows nothing.")] = None
    proposed: Proposed = False


class Loop(Spec, frozen=True, kw_only=True):
    """Notices an agent that repeats the same step."""

    repeats: Annotated[int, Meta(ge=2, le=50, description="How many like steps make a loop.")] = 5
    action: Annotated[
        Literal["refuse", "correct", "end"],
        Meta(description="Refuse the call, add a corrective message to it, or end the session."),
    ] = "refuse"


class Authzen(Spec, frozen=True, kw_only=True):
    """Asks an AuthZEN decision point, once the other policies have passed a call."""

    backend: Annotated[Label, Meta(description="A backend of kind authzen.")]
