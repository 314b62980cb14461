from textwrap import dedent

import pytest

from tenants.config_file.applying import apply_config
from tenants.config_file.findings import InvalidConfig
from tenants.config_file.reading import read_config
from tenants.roles import COMMAND_LINE

PROVIDER_KEY = "sk-provider-secret"
SAMPLE = """\
tenant: acme
backends:
  - name: openai
    kind: openai
    url: https://llm.example.com/v1
    api_key_env: PROVIDER_KEY
  - {name: github, kind: mcp, url: "https://mcp.example.com/mcp"}
models:
  - name: fast
    targets: [{backend: openai, model: gpt-4o-mini}]
    price: {input: 0.15, cached_input: 0.075, output: 0.60}
agents:
  - name: support-bot
    backends: [github]
    allow_unsigned: false
"""
EVERY_KIND = """\
tenant: acme
backends:
  - {name: openai, kind: openai, url: "https://api.example.com/v1"}
  - {name: shop, kind: mcp, url: "https://mcp.example.com/mcp"}
  - {name: pdp, kind: authzen, url: "https://pdp.example.com"}
models:
  - {name: fast, targets: [{backend: openai, model: gpt-4o-mini}]}
agents:
  - {name: bot, team: support, backends: [shop]}
policies:
  - name: daily
    kind: budget
    per: team
    period: day
    max_usd: 999999999.999999999
    max_turns: 0
    max_calls_per_tool: {shop__refund: 3}
    payouts:
      refunds: {tools: [shop__refund], argument: amount, max: 99.95}
    overrides:
      - {holder: support, max_usd: 0.1}
    top_ups:
      - {holder: support, max_usd: 10, expires_at: 2130-01-31}
    alert_at: []
  - {name: pace, kind: rate, per: agent, window_seconds: 300, max_requests: 100}
  - {name: cheap, kind: models, agents: ["b*"], allow: []}
  - {name: no-deletes, kind: tools, mode: observe, deny: ["shop__delete_*"], proposed: true}
  - name: small-refunds
    kind: arguments
    tools: [shop__refund]
    schema: {type: object, properties: {amount: {maximum: 49.5}}, additionalProperties: false}
  - name: secrets
    kind: guardrail
    action: mask
    detectors: [email, credentials]
    patterns: {ticket: 'TCK-\\d{6}'}
    where: [prompts]
  - {name: stuck, kind: loop, repeats: 3, action: end}
  - name: triage
    kind: mission
    intents: {read: ["shop__get_*"], pay: [shop__refund]}
    allow: [read]
    expires_at: 2130-01-31 17:00:00.25
  - {name: ask, kind: authzen, backend: pdp}
  - name: big-refunds
    kind: approval
    tools: ["*__refund"]
    approvers: [Approver@example.com]
    when: [{argument: refund.amount, above: 500.50}, {argument: live, one_of: [true, "007", a b]}]
"""


def read(text):
    """A file that must have no mistake in its shape."""
    config = read_config(text if isinstance(text, bytes) else dedent(text).encode())
    assert config.findings.mistakes == []
    return config


def apply(text, variables=None, **options):
    variables = {"PROVIDER_KEY": PROVIDER_KEY} if variables is None else variables
    source = text if isinstance(text, bytes) else dedent(text).encode()
    return apply_config(COMMAND_LINE, read_config(source), variables, **options)


def mistakes_in(text, variables=None, **options):
    with pytest.raises(InvalidConfig) as caught:
        apply(text, variables, **options)
    return [mistake.render("f") for mistake in caught.value.mistakes]


def summary(outcome):
    return [str(change) for change in outcome.changes]
