"""The specs of the policies that say what may be called."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from tenants.policies.base import Label, Moment, Objection, Patterns, Spec
from tenants.policies.looks import TOOLS_HELP, Look, look
from tenants.policies.schemas import compile_schema

Proposed = Annotated[
    bool,
    Meta(description="Also judge the tool calls that a model proposes for the agent to run itself."),
    look("Judge proposed calls too"),
]


class Models(Spec, frozen=True, kw_only=True):
    """Says which models agents may ask for."""

    allow: Annotated[
        Patterns | None,
        Meta(description="If set, only these."),
        look(
            "Allow only",
            help="Names or patterns, one a line. If empty, all that is not denied is allowed.",
            empty="Allow nothing at all",
        ),
    ] = None
    deny: Annotated[
        Patterns,
        Meta(description="Never these."),
        look(
            "Deny",
            help="Names or patterns, one a line. A * matches any run of characters, "
            "and a tool is named as backend__tool.",
        ),
    ] = []

    def __post_init__(self) -> None:
        if self.allow is None and not self.deny:
            raise Objection("set allow, deny or both", "deny")


class Tools(Models, frozen=True, kw_only=True):
    """Says which tools agents may call."""

    proposed: Proposed = False


class Arguments(Spec, frozen=True, kw_only=True):
    """Holds a tool's arguments to a JSON Schema."""

    tools: Annotated[
        Patterns,
        Meta(description="The tools whose arguments are checked."),
        look("Tools", help=TOOLS_HELP, example="shop__refund"),
    ]
    schema: Annotated[
        dict[str, Any],
        Meta(description="A JSON Schema, with no remote references."),
        look("Rules", help="", is_schema=True),
    ]
    proposed: Proposed = False

    def __post_init__(self) -> None:
        if not self.tools:
            raise Objection("name at least one tool", "tools")
        try:
            compile_schema(self.schema)
        except ValueError as error:
            raise Objection(str(error), "schema") from None


class Mission(Spec, frozen=True, kw_only=True):
    """Allows tools by what they are for, until it expires."""

    intents: Annotated[
        dict[Label, Patterns],
        Meta(max_length=100, description="Each intent, with the tools that serve it."),
        look(
            "Intents",
            row="intent",
            key=Look("Intent", example="read"),
            value=Look("Tools", help=TOOLS_HELP, example="shop__get_*"),
        ),
    ]
    allow: Annotated[
        list[Label],
        Meta(max_length=100, description="The intents that this mission allows."),
        look("Allowed intents", help="One a line. Every tool that serves none of these is refused."),
    ]
    expires_at: Annotated[
        Moment | None, Meta(description="From then on it allows nothing."), look("Expires (UTC)")
    ] = None
    proposed: Proposed = False

    def __post_init__(self) -> None:
        if not self.intents:
            raise Objection("name at least one intent, with its tools", "intents")
        for intent, tools in self.intents.items():
            if not tools:
                raise Objection(f'the intent "{intent}" has no tools', "intents", intent)
        for intent in self.allow:
            if intent not in self.intents:
                raise ValueError(f'allow names "{intent}", which is not one of the intents')


class Loop(Spec, frozen=True, kw_only=True):
    """Notices an agent that repeats the same step."""

    repeats: Annotated[
        int, Meta(ge=2, le=50, description="How many like steps make a loop."), look("Repeats")
    ] = 5
    action: Annotated[
        Literal["refuse", "correct", "end"],
        Meta(description="Refuse the call, add a corrective message to it, or end the session."),
        look(
            "On a loop",
            help="",
            choices={
                "refuse": "Refuse the call",
                "correct": "Add a corrective message",
                "end": "End the session",
            },
        ),
    ] = "refuse"
    message: Annotated[
        str,
        Meta(max_length=2000, description="Your own corrective message, for the action correct."),
        look(
            "Corrective message",
            help="If empty, it tells the model to try another approach.",
            long=True,
            when=("action", ["correct"]),
        ),
    ] = ""
    ignore_tools: Annotated[
        Patterns,
        Meta(description="Tools that agents may call again and again, such as your own polls."),
        look("Tools that may repeat", rare=True),
    ] = []

    def __post_init__(self) -> None:
        if self.message and self.action != "correct":
            raise ValueError("only the action correct sends a message")
        if not "".join(self.message.split()).isprintable():
            raise Objection("the message holds a character that is not text", "message")


class Authzen(Spec, frozen=True, kw_only=True):
    """Asks an AuthZEN decision point, once the other policies have passed a call."""

    backend: Annotated[
        Label,
        Meta(description="A backend of kind authzen."),
        look("Decision point", help="The name of a backend of kind authzen."),
    ]
    calls: Annotated[
        Literal["all", "models", "tools"],
        Meta(description="Which calls to ask about."),
        look(
            "Ask about",
            help="",
            choices={"all": "Every call", "models": "Model calls", "tools": "Tool calls"},
        ),
    ] = "all"
    send_arguments: Annotated[
        bool,
        Meta(description="Also send a tool's arguments, with credentials redacted."),
        look("Send arguments", when=("calls", ["all", "tools"])),
    ] = False
    timeout_seconds: Annotated[
        int,
        Meta(ge=1, le=30, description="How long to wait for a decision."),
        look("Timeout (seconds)", rare=True),
    ] = 3

    def __post_init__(self) -> None:
        if self.send_arguments and self.calls == "models":
            raise ValueError("only tool calls have arguments to send, so set calls to all or tools")
