"""The spec of the policy that looks at content."""

from typing import Annotated, Literal

from msgspec import Meta

from tenants.policies.base import Label, Spec
from tenants.policies.regexes import pattern_fault

Detector = Literal["credentials", "email", "phone", "card", "iban", "us_ssn"]
Place = Literal["prompts", "replies", "arguments", "results"]


class Guardrail(Spec, frozen=True, kw_only=True):
    """Blocks or masks credentials, personal data and patterns of your own."""

    action: Annotated[Literal["block", "mask"], Meta(description="What happens to a match.")] = "block"
    detectors: Annotated[list[Detector], Meta(description="Built-in detectors.")] = []
    patterns: Annotated[
        dict[Label, str], Meta(max_length=100, description="Your own RE2 patterns, by name.")
    ] = {}
    where: Annotated[list[Place] | None, Meta(description="Where to look. Default: everywhere.")] = None

    def __post_init__(self) -> None:
        if not (self.detectors or self.patterns):
            raise ValueError("this guardrail looks for nothing: set detectors, patterns or both")
        if self.where == []:
            raise ValueError("where names no place. Leave it out to look everywhere")
        for name, pattern in self.patterns.items():
            if fault := pattern_fault(pattern):
                raise ValueError(f'patterns has one, "{name}", that {fault}')
