"""What policies do to a model's reply: to its texts, and to the tool calls that it proposes."""

import json
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from gateway.identity.callers import Caller
from gateway.journal.content import plain_piece, redacted_piece
from gateway.llm.checkpoint import Checkpoint
from gateway.llm.codec import Dialect, Ruling
from gateway.llm.seal import Seal
from gateway.llm.view import Reply, Request
from gateway.policy.finder import as_bytes
from gateway.policy.findings import Findings
from gateway.policy.guardrails import Inspection, Screens, guardrails_of, report, storage_scanner
from gateway.policy.json_text import read_strictly
from gateway.policy.names import shown_name
from gateway.policy.text_stream import TextStream
from gateway.policy.tools import binds_proposals, judge_tool
from gateway.refusals import Refusal
from tenants.policies.rules import Arguments, Mission, Tools
from tenants.policies.selection import Policy, Rules


class ReplyReview:
    def __init__(
        self, caller: Caller, screens: Screens, asks_tool_rules: bool, findings: Findings, changes: set[str]
    ) -> None:
        self._caller, self._screens, self._findings = caller, screens, findings
        self._asks_tool_rules = asks_tool_rules
        self._texts = Inspection(screens)
        self.screens_text = "replies" in screens
        self.judges_calls = asks_tool_rules or "arguments" in screens
        self.seal, self.changes = Seal(caller), changes

    def text(self, text: str, field: str) -> str:
        text = self._texts.text("replies", text, field)
        self._report(self._texts, self._findings)
        return text

    def stream(self) -> TextStream:
        return self._texts.stream("replies", lambda: self._report(self._texts, self._findings))

    def rule(self, tool: str, arguments: str) -> Ruling:
        findings = Findings()
        try:
            return Ruling(self._passed(tool, arguments, findings))
        except Refusal as refusal:
            self.changes.add("tool_call_refused")
            text = f'The call to "{shown_name(self._caller, tool)}" was not made. {refusal.message}'
            # It comes back in the next request, where it must not trip a guardrail by naming its pattern.
            return Ruling("", storage_scanner(self._caller).redact(text))
        finally:
            for finding in findings:
                self._findings.add(replace(finding, tool=shown_name(self._caller, tool)))

    def _passed(self, tool: str, arguments: str, findings: Findings) -> str:
        """The arguments that the client gets, which are the ones that were judged."""
        inspection = Inspection(self._screens)
        arguments = inspection.data("arguments", arguments)
        self._report(inspection, findings)
        if not self._asks_tool_rules:
            return arguments
        value, plain = _read_arguments(arguments)
        judge_tool(self._caller, tool, value, findings, proposed=True)
        if plain != arguments:
            self.changes.add("arguments_rewritten")
        return plain

    def _report(self, inspection: Inspection, findings: Findings) -> None:
        if sightings := inspection.sightings:
            inspection.sightings = {}
            self.changes.update(report(sightings, findings))


def checkpoint_for(
    caller: Caller, dialect: Dialect, request: Request, findings: Findings, changes: set[str]
) -> Checkpoint | None:
    """None if no policy looks at this caller's replies."""
    guardrails, rules = guardrails_of(caller), caller.rules
    binds = binds_proposals(rules)
    if not (guardrails or binds):
        return None
    enforces = rules.compiled(_enforces_on_proposals)

    def review(screens: Screens, asks_tool_rules: bool, changes: set[str]) -> ReplyReview | None:
        is_needed = asks_tool_rules or "replies" in screens or "arguments" in screens
        return ReplyReview(caller, screens, asks_tool_rules, findings, changes) if is_needed else None

    enforcer = review(guardrails.enforced if guardrails else {}, enforces, changes)
    observer = review(guardrails.observed if guardrails else {}, binds and not enforces, set())
    return Checkpoint(dialect, request, enforcer, observer) if enforcer or observer else None


def fit_to_store(caller: Caller, dialect: Dialect, reply: Reply, is_whole: bool) -> Reply:
    """A reply without the forms of a match that redaction cannot read: half of one, or one in tokens."""
    if not is_whole:
        if reply.messages and guardrails_of(caller):
            trimmed = dialect.with_texts(reply.document, storage_scanner(caller).without_open_end)
            return replace(reply, document=trimmed)
    elif (bare := dialect.without_tokens(reply.document)) is not reply.document:
        is_redacted = redacted_piece(bare, storage_scanner(caller)) != plain_piece(bare)
        return replace(reply, document=bare) if is_redacted else reply
    return reply


def _enforces_on_proposals(rules: Rules) -> bool:
    policies: list[Policy[Tools | Arguments | Mission]] = [
        *rules.of(Tools),
        *rules.of(Arguments),
        *rules.of(Mission),
    ]
    return any(policy.enforces and policy.spec.proposed for policy in policies)


def _read_arguments(text: str) -> tuple[Any, str]:
    """Their value, or the text if it is not JSON, and a spelling that every parser reads as that."""
    with suppress(ValueError):
        return read_strictly(as_bytes(text)), text
    with suppress(ValueError, RecursionError):
        # Of a repeated key, some parsers keep the first value and some the last.
        plain = json.dumps(json.loads(text), allow_nan=False)
        return read_strictly(plain.encode()), plain
    return text, text
