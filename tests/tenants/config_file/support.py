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
