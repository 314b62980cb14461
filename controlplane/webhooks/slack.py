"""A payload as a Slack message. Names go only into plain text, where Slack finds no mention and no link."""

import html
import json
from collections.abc import Iterator
from typing import Any

from controlplane.webhooks.notices import DROPPED, TEST
from tenants.webhooks import Topic

# Slack takes 3,000 characters in a text, and escaping can make one character five.
_MAX_LINE = 500
_MAX_GROUPS = 10

# Nothing that a caller or a backend chose may go into a title.
_TITLES = {
    Topic.APPROVAL_REQUESTED: "A call waits for approval",
    Topic.APPROVAL_DECIDED: "A call was {decision}",
    Topic.BUDGET_ALERTED: "A budget reached {percent}%",
    Topic.CALLS_REFUSED: "{count:,} call{s} refused",
    Topic.SESSION_QUARANTINED: "A session was quarantined",
    Topic.TOOLS_CHANGED: "{count:,} tool definition{s} to review",
    TEST: "A test from Countersign",
    DROPPED: "{count:,} event{s} not sent",
}
_UNNAMED_REFUSAL = "{agent}: {code} ({count:,})"
_WITHDRAWN = "An approval was withdrawn"
# For the data, or for each of its groups.
_LINES = {
    Topic.APPROVAL_REQUESTED: "{agent} wants to call {tool}, and the policy {policy} asks for a person.",
    Topic.APPROVAL_DECIDED: "{agent} calling {tool}: {decision} by {by}.",
    Topic.BUDGET_ALERTED: "{policy}, for {holder}: {summary}.",
    Topic.CALLS_REFUSED: "{agent} calling the {kind} {name}: {code} ({count:,})",
    Topic.SESSION_QUARANTINED: "The evidence of a session of {agent} failed its check. It gets no receipt.",
    Topic.TOOLS_CHANGED: "{backend}: {tool}",
    TEST: "The webhook {webhook} works.",
    DROPPED: "{event} ({count:,}): too many were waiting already.",
}


def for_slack(payload: str) -> str:
    message = json.loads(payload)
    event, data = message["type"], message["data"]
    title = _WITHDRAWN if data.get("decision") == "withdrawn" else _TITLES[event]
    title = title.format(**data, s="" if data.get("count") == 1 else "s")
    heading = f"<{_escaped(data['url'])}|{title}> in {data['tenant']}"
    lines = [{"type": "plain_text", "text": _escaped(line), "emoji": False} for line in _lines(event, data)]
    texts = [{"type": "mrkdwn", "text": heading, "verbatim": True}, *lines]
    blocks = [{"type": "section", "text": text} for text in texts]
    return json.dumps({"text": heading, "blocks": blocks, "unfurl_links": False, "unfurl_media": False})


def _lines(event: str, data: dict[str, Any]) -> Iterator[str]:
    if "groups" not in data:
        yield _LINES[event].format(**data)
        return
    groups = sorted(data["groups"], key=lambda group: -group["count"])[:_MAX_GROUPS]
    for group in groups:
        yield (_UNNAMED_REFUSAL if group.get("name") == "" else _LINES[event]).format(**group)
    if rest := data["count"] - sum(group["count"] for group in groups):
        yield f"And {rest:,} more."


def _escaped(text: str) -> str:
    printable = "".join(each if each.isprintable() else "\ufffd" for each in text[:_MAX_LINE])
    return html.escape(printable, quote=False)
