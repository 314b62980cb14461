"""The spec of the policy that looks at content."""

from typing import Annotated, Literal

from msgspec import Meta

from tenants.policies.base import Label, Objection, Spec
from tenants.policies.looks import Look, look
from tenants.policies.regexes import pattern_fault

Detector = Literal["credentials", "email", "phone", "card", "iban", "us_ssn"]
Place = Literal["prompts", "replies", "arguments", "results"]
DETECTORS = {
    "credentials": "Credentials",
    "email": "Email addresses",
    "phone": "Phone numbers",
    "card": "Card numbers",
    "iban": "IBANs",
    "us_ssn": "US Social Security numbers",
}
PLACES = {
    "prompts": "Prompts",
    "replies": "Replies",
    "arguments": "Tool arguments",
    "results": "Tool results",
}


class Guardrail(Spec, frozen=True, kw_only=True):
    """Blocks or masks credentials, personal data and patterns of your own."""

    action: Annotated[
        Literal["block", "mask"],
        Meta(description="What happens to a match."),
        look(
            "When it finds something",
            help="",
            choices={"block": "Block the call or reply", "mask": "Mask it and go on"},
        ),
    ] = "block"
    detectors: Annotated[
        list[Detector], Meta(description="Built-in detectors."), look("Look for", help="", choices=DETECTORS)
    ] = []
    patterns: Annotated[
        dict[Label, str],
        Meta(max_length=100, description="Your own RE2 patterns, by name."),
        look(
            "Your own patterns",
            help="Regular expressions in RE2's syntax. The name appears in masks and refusals.",
            row="pattern",
            key=Look("Name", example="order-id"),
            value=Look("Pattern", example="ORD-[0-9]{8}", code=True),
        ),
    ] = {}
    where: Annotated[
        list[Place] | None,
        Meta(description="Where to look. Default: everywhere."),
        look("Look in", help="With none ticked, it looks everywhere.", choices=PLACES),
    ] = None

    def __post_init__(self) -> None:
        if not (self.detectors or self.patterns):
            raise Objection("this guardrail looks for nothing: set detectors, patterns or both", "detectors")
        if self.where == []:
            raise ValueError("where names no place. Leave it out to look everywhere")
        for name, pattern in self.patterns.items():
            if fault := pattern_fault(pattern):
                raise Objection(f'patterns has one, "{name}", that {fault}', "patterns", name)
