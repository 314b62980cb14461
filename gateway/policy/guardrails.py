"""Blocks or masks what a tenant's guardrails find. Nothing here knows a dialect."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, get_args

from gateway.identity.callers import Caller
from gateway.journal.content import scanner_for
from gateway.policy.detectors import BUILT_IN, CredentialScanner, known_secret_detectors, pattern_detector
from gateway.policy.finder import Detector, Finder, Hit, as_bytes, as_str
from gateway.policy.findings import Findings
from gateway.policy.json_text import edit_scalars, encode_json, is_json
from gateway.policy.masks import MaskWriter
from gateway.policy.text_stream import TextStream
from gateway.receipts.events import Action
from tenants.policies.guardrail import Guardrail, Place
from tenants.policies.selection import Policy, Rules

_PLACES: tuple[Place, ...] = get_args(Place)
# What each place is called, and what the caller can do when something there is blocked.
_WORDING: dict[Place, tuple[str, str]] = {
    "prompts": ("the prompt", "Remove it from the conversation, and send the request again."),
    "replies": ("the model's reply", "The reply is withheld. Ask for an answer without it."),
    "arguments": ("a tool's arguments", "Make the call without it."),
    "results": ("a tool's result", "Leave that result out, or have the tool return less."),
}


class Sighting(NamedTuple):
    policy: Policy[Guardrail]
    place: Place
    what: str


class Screen(NamedTuple):
    """The guardrails that look at one place."""

    finder: Finder
    policies: Mapping[Detector, Sequence[Policy[Guardrail]]]


Screens = Mapping[Place, Screen]


class Guardrails:
    """The guardrails that bind an agent, made ready once for each config version."""

    def __init__(self, policies: Sequence[Policy[Guardrail]], backend_keys: frozenset[str]) -> None:
        self._backend_keys = backend_keys
        self._detectors = {policy: _detectors_of(policy.spec, backend_keys) for policy in policies}
        self._mask_names = {
            name for found in self._detectors.values() for each in found for name in each.names
        }
        self._finder = cache(partial(Finder, other_names=self._mask_names))
        self.all = self._screens(policies)
        self.enforced = self._screens([policy for policy in policies if policy.enforces])
        self.observed = self._screens([policy for policy in policies if not policy.enforces])
        always = [*known_secret_detectors(backend_keys), BUILT_IN["credentials"]]
        # It also suspects what is redacted from stored copies, so that one pass can clear a text of both.
        self.suspects = self._finder(tuple(dict.fromkeys([*always, *self._in_use(policies)]))).suspects
        # Stands for these guardrails in a memory that outlives them.
        self.token = object()

    @cached_property
    def storage_scanner(self) -> CredentialScanner:
        enforced = self._in_use([policy for policy in self._detectors if policy.enforces])
        return (
            CredentialScanner(self._backend_keys, enforced) if enforced else scanner_for(self._backend_keys)
        )

    def _in_use(self, policies: Sequence[Policy[Guardrail]]) -> tuple[Detector, ...]:
        return tuple(dict.fromkeys(detector for policy in policies for detector in self._detectors[policy]))

    def _screens(self, policies: Sequence[Policy[Guardrail]]) -> Screens:
        screens = {}
        for place in _PLACES:
            by_detector: dict[Detector, list[Policy[Guardrail]]] = {}
            for policy in policies:
                for detector in self._detectors[policy] if place in (policy.spec.where or _PLACES) else ():
                    by_detector.setdefault(detector, []).append(policy)
            if by_detector:
                screens[place] = Screen(self._finder(tuple(by_detector)), by_detector)
        return screens


class Inspection:
    """One look at some content. It masks what enforced guardrails find, and keeps what was seen."""

    def __init__(self, screens: Screens) -> None:
        self.screens = screens
        # In the order in which they were first seen.
        self.sightings: dict[Sighting, None] = {}

    def text(self, place: Place, text: str, field: str = "", *, is_json: bool | None = None) -> str:
        screen, data = self.screens.get(place), as_bytes(text)
        hits = self._note(place, screen.finder.find(data, field)) if screen else []
        if not hits:
            return text
        writer = MaskWriter(is_json)
        return as_str(writer.write(data, hits) + writer.flush())

    def signed_text(self, place: Place, text: str) -> None:
        """A mask would void its signature, so only guardrails that block apply."""
        apart = Inspection(self.screens)
        apart.text(place, text)
        self.sightings |= {seen: None for seen in apart.sightings if seen.policy.spec.action == "block"}

    def data(self, place: Place, text: str) -> str:
        """A text that may be JSON, and then stays valid JSON."""
        screen = self.screens.get(place)
        if not screen or not screen.finder.suspects(encode_json(text)):
            return text
        if not is_json(text):
            return self.text(place, text)
        text = edit_scalars(text, partial(self.text, place), screen.finder.suspects)
        # A pattern may span several values.
        return self.text(place, text, is_json=True)

    def value(self, place: Place, value: Any) -> Any:
        """Parsed JSON, with its keys and numbers screened too."""
        text = value if isinstance(value, str) else encode_json(value).decode()
        if (screened := self.data(place, text)) == text:
            return value
        return screened if isinstance(value, str) else json.loads(screened)

    def stream(self, place: Place, on_sighting: Callable[[], None]) -> TextStream:
        def on_hits(hits: list[Hit]) -> None:
            self._note(place, hits)
            on_sighting()

        return TextStream(self.screens[place].finder, on_hits)

    def _note(self, place: Place, hits: list[Hit]) -> list[Hit]:
        """Returns those that an enforced guardrail acts on."""
        policies, enforced = self.screens[place].policies, set()
        for detector in dict.fromkeys(hit.detector for hit in hits):
            for policy in policies[detector]:
                self.sightings[Sighting(policy, place, detector.finds)] = None
                if policy.enforces:
                    enforced.add(detector)
        return [hit for hit in hits if hit.detector in enforced]


def report(
    sightings: Mapping[Sighting, str | None], findings: Findings, *, tool: str | None = None
) -> list[str]:
    """Record sightings, each with its part of the request if that is known, and name the changes made.

    Raises a Refusal if an enforced guardrail blocks one.
    """
    changes = set()
    # A refusal ends the report: observers have had their say by then, and no mask has been claimed.
    for seen in sorted(sightings, key=lambda seen: (seen.policy.enforces, seen.policy.spec.action == "mask")):
        place, advice = _WORDING[seen.place]
        if seen.policy.spec.action == "block":
            part = f" ({sightings[seen]})" if sightings[seen] else ""
            findings.refuse(seen.policy, f"found {seen.what} in {place}{part}. {advice}", tool=tool)
        elif findings.note(seen.policy, Action.MASKED, f"masks {seen.what} in {place}.", tool=tool):
            changes.add(f"{seen.place}_masked")
    return sorted(changes)


def guardrails_of(caller: Caller) -> Guardrails | None:
    for_keys = caller.rules.compiled(_prepare)
    return for_keys(caller.snapshot.backend_keys) if for_keys else None


def storage_scanner(caller: Caller) -> CredentialScanner:
    """What redacts the stored copies of this caller's content."""
    guardrails = guardrails_of(caller)
    return guardrails.storage_scanner if guardrails else scanner_for(caller.snapshot.backend_keys)


def screen_arguments(caller: Caller, tool: str, arguments: Any, findings: Findings) -> Any:
    """A tool's arguments, masked. Raises a Refusal if a guardrail blocks them."""
    return _screen_value(caller, "arguments", tool, arguments, findings)


def screen_result(caller: Caller, tool: str, result: Any, findings: Findings) -> Any:
    """A tool's result, masked. Raises a Refusal if a guardrail blocks it."""
    return _screen_value(caller, "results", tool, result, findings)


def _screen_value(caller: Caller, place: Place, tool: str, value: Any, findings: Findings) -> Any:
    guardrails = guardrails_of(caller)
    if guardrails is None or place not in guardrails.all:
        return value
    inspection = Inspection(guardrails.all)
    screened = inspection.value(place, value)
    if inspection.sightings:
        report(inspection.sightings, findings, tool=guardrails.storage_scanner.redact(tool))
    return screened


def _prepare(rules: Rules) -> Callable[[frozenset[str]], Guardrails] | None:
    policies = rules.of(Guardrail)
    return cache(partial(Guardrails, policies)) if policies else None


def _detectors_of(spec: Guardrail, backend_keys: frozenset[str]) -> list[Detector]:
    return [
        *(known_secret_detectors(backend_keys) if "credentials" in spec.detectors else ()),
        *(BUILT_IN[name] for name in spec.detectors),
        *(pattern_detector(name, pattern) for name, pattern in spec.patterns.items()),
    ]
