"""The specs of the policies that say what may be called."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from tenants.policies.base import Label, Moment, Patterns, Spec
from tenants.policies.schemas import compile_schema

Proposed = Annotated[
    bool, Meta(description="Also judge the tool calls that a model proposes for the agent to run itself.")
]


class Models(Spec, frozen=True, kw_only=True):
    """Says which models agents may ask for."""

    allow: Annotated[Patterns | None, Meta(description="If set, only these.")] = None
    deny: Annotated[Patterns, Meta(description="Never these.")] = []

    def __post_init__(self) -> None:
        if self.allow is None and not self.deny:
            raise ValueError("set allow, deny or both")


class Tools(Models, frozen=True, kw_only=True):
    """Says which tools agents may call."""

    proposed: Proposed = False


class Arguments(Spec, frozen=True, kw_only=True):
    """Holds a tool's arguments to a JSON Schema."""

    tools: Annotated[Patterns, Meta(description="The tools whose arguments are checked.")]
    schema: Annotated[dict[str, Any], Meta(description="A JSON Schema, with no remote references.")]
    proposed: Proposed = False

    def __post_init__(self) -> None:
        if not self.tools:
            raise ValueError("name at least one tool")
        compile_schema(self.schema)


class Mission(Spec, frozen=True, kw_only=True):
    """Allows tools by what they are for, until it expires."""

    intents: Annotated[
        dict[Label, Patterns], Meta(max_length=100, description="Each intent, with the tools that serve it.")
    ]
    allow: Annotated[list[Label], Meta(max_length=100, description="The intents that this mission allows.")]
    expires_at: Annotated[Moment | None, Meta(description="From then on it allows nothing.")] = None
    proposed: Proposed = False

    def __post_init__(self) -> None:
        if not self.intents:
            raise ValueError("name at least one intent, with its tools")
        for intent, tools in self.intents.items():
            if not tools:
                raise ValueError(f'the intent "{intent}" has no tools')
        for intent in self.allow:
            if intent not in self.intents:
                raise ValueError(f'allow names "{intent}", which is not one of the intents')


class Loop(Spec, frozen=True, kw_only=True):
    """Notices an agent that repeats the same step."""

    repeats: Annotated[int, Meta(ge=2, le=50, description="How many like steps make a loop.")] = 5
    action: Annotated[
        Literal["refuse", "correct", "end"],
        Meta(description="Refuse the call, add a corrective message to it, or end the session."),
    ] = "refuse"
    message: Annotated[
        str, Meta(max_length=2000, description="Your own corrective message, for the action correct.")
    ] = ""
    ignore_tools: Annotated[
        Patterns, Meta(description="Tools that agents may call again and again, such as your own polls.")
    ] = []

    def __post_init__(self) -> None:
        if self.message and self.action != "correct":
            raise ValueError("only the action correct sends a message")
        if not "".join(self.message.split()).isprintable():
            raise ValueError("the message holds a character that is not text")


class Authzen(Spec, frozen=True, kw_only=True):
    """Asks an AuthZEN decision point, once the other policies have passed a call."""

    backend: Annotated[Label, Meta(description="A backend of kind authzen.")]
    calls: Annotated[Literal["all", "models", "tools"], Meta(description="Which calls to ask about.")] = "all"
    send_arguments: Annotated[
        bool, Meta(description="Also send a tool's arguments, with credentials redacted.")
    ] = False
    timeout_seconds: Annotated[int, Meta(ge=1, le=30, description="How long to wait for a decision.")] = 3

    def __post_init__(self) -> None:
        if self.send_arguments and self.calls == "models":
            raise ValueError("only tool calls have arguments to send, so set calls to all or tools")
