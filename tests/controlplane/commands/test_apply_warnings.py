"""`apply` warns of a rule that matches nothing."""

import re
from itertools import product

import pytest

from controlplane.policy_warnings import MAX_WARNINGS, _overlap
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key
from tenants.actions.members import save_member
from tenants.models import Tenant
from tenants.patterns import Wildcard
from tenants.roles import COMMAND_LINE
from tests.tenants.config_file.support import EVERY_KIND

TENANT = """\
tenant: acme
backends:
  - {name: llm, kind: openai, url: "https://api.example.com/v1"}
  - {name: github, kind: mcp, url: "https://mcp.example.com/mcp"}
models:
  - {name: fast, targets: [{backend: llm, model: gpt-4o-mini}]}
  - {name: "claude-*", targets: [{backend: llm}]}
agents:
  - {name: support-bot, team: support}
  - {name: coder}
"""


@pytest.fixture
def warnings(run):
    def warnings(text, *options):
        result = run("apply", "-", *options, stdin=text)
        assert not result.error, result.err
        return re.findall(r"^warning: <stdin>:\d+:\d+: policies\[\d+]\.(.*)", result.err, re.MULTILINE)

    return warnings


def with_policy(fields, tenant=TENANT):
    return f"{tenant}policies: [{{name: p, kind: {fields}}}]\n"


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        (
            "loop, agents: [coder, suport-bot]",
            'agents[1]: No agent matches "suport-bot". Did you mean "support-bot"',
        ),
        ("loop, agents: ['ci-*']", "agents[0]: No agent matches"),
        ("models, deny: ['gemini-*']", 'deny[0]: No model matches "gemini-*"'),
        ("models, allow: [gpt-4o-mini]", "allow[0]: No model matches"),
        ("models, allow: [FAST]", "allow[0]: No model matches"),
        (
            "tools, deny: ['gitub__delete_*']",
            'deny[0]: No tool backend matches "gitub". Did you mean "github"?',
        ),
        ("tools, allow: [llm__x]", "allow[0]: No tool backend"),
        ("arguments, tools: ['shop*__x'], schema: {}", "tools[0]: No tool backend"),
        ("mission, intents: {a: [shop__x]}, allow: [a]", "intents.a[0]: No tool backend"),
        (
            "mission, intents: {a: [x]}, allow: [a], expires_at: 2020-01-01",
            "expires_at: This mission has expired",
        ),
        ("budget, max_calls_per_tool: {shop__x: 1}", "max_calls_per_tool.shop__x: No tool backend"),
        (
            "budget, payouts: {r: {tools: [shop__x], argument: a, max: 1}}",
            "payouts.r.tools[0]: No tool backend",
        ),
        ("budget, per: team, max_turns: 1", "per: These agents have no team: coder."),
        ("rate, per: team, max_requests: 1", "per: These agents have no team: coder."),
        (
            "budget, per: agent, agents: ['s*'], max_turns: 1, overrides: [{holder: coder, max_turns: 2}]",
            'overrides[0].holder: This budget binds no agent "coder"',
        ),
        (
            "budget, per: team, agents: ['s*'], max_turns: 1, overrides: [{holder: suport, max_turns: 2}]",
            'overrides[0].holder: This budget binds no team "suport". Did you mean "support"?',
        ),
        (
            "budget, max_turns: 1, top_ups: [{max_turns: 1, expires_at: 2020-01-01}]",
            "top_ups[0].expires_at: This top-up has expired",
        ),
    ],
)
def test_a_rule_that_matches_nothing_is_warned_of(warnings, fields, warning):
    [found] = warnings(with_policy(fields), "--dry-run")
    assert found.startswith(warning)


@pytest.mark.parametrize(
    "fields",
    [
        "loop, agents: [coder, '*-bot']",
        "models, allow: [fast, 'f*', claude-opus-4, '*-opus'], deny: ['GPT-4o*']",
        "tools, deny: [GitHub__x, '*__delete', 'git*__x', Bash, mcp__linear__x]",
        "tools, deny: [my__tool], proposed: true",
        "budget, per: team, agents: ['s*'], max_usd: 1",
        "budget, per: subject, max_usd: 1, overrides: [{holder: anyone, max_usd: 2}]",
    ],
)
def test_a_rule_that_can_match_is_not(warnings, fields):
    assert warnings(with_policy(fields)) == []


def test_an_approval_that_names_a_tool_without_its_backend_is_warned_of(warnings):
    tools = "[merge, 'merge*', github.merge, 'git*', '*merge', github__merge]"
    found = warnings(with_policy(f"approval, tools: {tools}, approvers: [a@example.com]"))
    idle = [each.partition(":")[0] for each in found if "Name a tool as {backend}__{tool}" in each]
    assert idle == ["tools[0]", "tools[1]", "tools[2]"]


def test_a_consequential_tool_that_is_named_with_its_backend_is_warned_of(run):
    text = TENANT.replace("kind: mcp,", "kind: mcp, consequential: [merge, github__push],")
    (warning,) = run("apply", "-", stdin=text).err.splitlines()
    assert (
        'consequential[1]: This takes the backend\'s own names of tools, so leave out "github__"' in warning
    )


def test_a_sound_file_of_every_kind_draws_no_warning_once_its_approver_is_a_member(warnings):
    (warning,) = warnings(EVERY_KIND)
    assert warning.startswith('approvers[0]: "Approver@example.com" is not a member')
    with editing(COMMAND_LINE, Tenant.objects.get()) as edit:
        save_member(edit, email="approver@example.com", role="approver")
    assert warnings(EVERY_KIND) == []


def test_a_dollar_budget_names_the_models_that_it_would_refuse(warnings):
    [found] = warnings(with_policy("budget, max_usd: 1", TENANT.replace("gpt-4o-mini", "homemade")))
    assert found.startswith("max_usd: These models have no known price: fast.")


def test_rules_are_judged_by_what_the_apply_leaves(warnings):
    warnings(TENANT)
    text = with_policy("loop, agents: [coder]", "tenant: acme\n")
    assert warnings(text) == []
    assert len(warnings(text, "--prune", "--dry-run")) == 1


def test_a_team_may_come_from_a_key(warnings):
    warnings(TENANT)
    with editing(COMMAND_LINE, Tenant.objects.get()) as edit:
        create_agent_key(edit, agent="coder", team="platform")
    overrides = "[{holder: platform, max_turns: 2}]"
    assert warnings(with_policy(f"budget, per: team, max_turns: 1, overrides: {overrides}")) == []


def test_warnings_stop_before_they_flood(warnings):
    found = warnings(with_policy(f"loop, agents: {[f'a{n}' for n in range(200)]}"))
    assert len(found) == MAX_WARNINGS + 1
    assert "Stopped checking" in found[-1]


def test_two_patterns_overlap_exactly_when_some_name_matches_both():
    def strings(letters, longest):
        return ["".join(each) for length in range(1, longest + 1) for each in product(letters, repeat=length)]

    names = strings("ab", 6)
    matched = {pattern: set(filter(Wildcard(pattern).matches, names)) for pattern in strings("ab*", 4)}
    for pattern, other in product([each for each in matched if "*" in each], matched):
        assert _overlap(pattern, other) == bool(matched[pattern] & matched[other]), (pattern, other)
