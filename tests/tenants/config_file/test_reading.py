import json
from decimal import Decimal

import pytest
import yaml

from tests.tenants.config_file.support import SAMPLE, read


def meaning(config):
    sections = (config.backends, config.models, config.agents)
    return config.tenant, [
        vars(entry) | {"source": None} for section in sections for entry in section.entries
    ]


def priced(amount):
    return (
        f"tenant: a\nmodels: [{{name: m, targets: [{{backend: b}}], price: {{input: {amount}, output: 1}}}}]"
    )


@pytest.mark.parametrize("name", ["no", "on", "true", "1.10", "0123", "0x1F", "1e3", "1_000", "2024-01-01"])
def test_a_name_is_the_text_that_was_written(name):
    assert read(f"tenant: a\nagents: [{{name: {name}}}]").agents.names == {name}


@pytest.mark.parametrize("written", ['"null"', "!!str null"])
def test_null_can_be_a_name_when_marked_as_text(written):
    assert read(f"tenant: a\nagents:\n- name: {written}").agents.names == {"null"}


@pytest.mark.parametrize(
    ("written", "amount"),
    [
        ("1e-3", "0.001"),
        ("2.5E+1", "25"),
        (".5", "0.5"),
        ("010", "10"),
        ('"0.15"', "0.15"),
        ("0.100000000000000", "0.1"),
        ("9999.999999999", "9999.999999999"),
    ],
)
def test_a_price_is_an_exact_decimal(written, amount):
    assert read(priced(written)).models.entries[0].price["input"] == Decimal(amount)


@pytest.mark.parametrize(("written", "flag"), [("true", True), ("Yes", True), ("off", False), ("", False)])
def test_flags(written, flag):
    config = read(f"tenant: a\nagents:\n- name: x\n  allow_unsigned: {written}")
    assert config.agents.entries[0].allow_unsigned is flag


@pytest.mark.parametrize(
    "source",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n").encode(),
        f"# Prod\n---\n{SAMPLE}---\n".encode(),
        f"{SAMPLE}policies: []\n".encode(),
        json.dumps(yaml.safe_load(SAMPLE), separators=(",", ":")).encode(),
        json.dumps(yaml.safe_load(SAMPLE), indent="\t").replace("/", "\\/").encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF", "markers", "no policies", "compact JSON", "tabbed JSON"],
)
def test_other_spellings_mean_the_same(source):
    assert meaning(read(source)) == meaning(read(SAMPLE))


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    config = read("""
        tenant: a
        x-first: &first {kind: openai, url: "https://first.example.com"}
        x-second: &second {kind: mcp, api_key_env: SECOND}
        backends:
          - url: https://own.example.com
            <<: [*first, *second]
            name: b
    """)
    [backend] = config.backends.entries
    assert (backend.kind, backend.url, backend.api_key_env) == ("openai", "https://own.example.com", "SECOND")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (priced("1.5e-7").replace("output: 1", "output: 6e-7"), "per million tokens"),
        ("tenant: a\nmodels:\n- name: ${MODEL}\n  targets: [{backend: b}]", "not expanded"),
    ],
)
def test_likely_misunderstandings_are_warned_of(text, warning):
    [found] = read(text).findings.warnings
    assert warning in found.message
