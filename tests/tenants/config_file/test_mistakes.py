import pytest

from tenants.config_file.findings import MAX_MISTAKES
from tenants.config_file.yaml_tree import MAX_BYTES
from tenants.models import Tenant
from tests.tenants.config_file.support import SAMPLE, mistakes_in

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("right", "wrong", "place", "advice"),
    [
        ("tenant: acme", "tenant: Acme Inc", "1:9: tenant:", "lower-case"),
        ("tenant: acme", "tennant: acme", "1:1:", 'Did you mean "tenant"?'),
        ("tenant: acme", 'tenant: ""', "1:9: tenant:", "blank"),
        ("tenant: acme", "```yaml\ntenant: acme", "1:1:", "Markdown fence"),
        ("tenant: acme", "tenant:\xa0acme", "2:9:", "no-break space"),
        ("agents:", "agent:", "12:1:", 'Did you mean "agents"?'),
        ("kind: openai", "kind: opnai", "4:11: backends[0].kind:", 'Did you mean "openai"?'),
        ("    kind: openai\n", "", "3:5: backends[0]:", 'Add "kind"'),
        ("url: https://llm", "URL: https://llm", "5:5: backends[0]:", 'Did you mean "url"?'),
        ("https://llm.example.com", "llm.example.com", "5:10: backends[0].url:", "http or https"),
        ("PROVIDER_KEY", "OTHER_KEY", "6:18: backends[0].api_key_env:", "OTHER_KEY is not set"),
        ("PROVIDER_KEY", "$PROVIDER_KEY", "6:18: backends[0].api_key_env:", "no $"),
        ("kind: mcp", "kind:mcp", "7:20: backends[1]:", "colon and a space"),
        ("backend: openai", "backend: opnai", "10:25: models[0].targets[0].backend:", 'mean "openai"?'),
        ("backend: openai", "backend: github", "10:14: models[0].targets:", "of kind mcp"),
        ("[{backend: openai, model: gpt-4o-mini}]", "[]", "10:14: models[0].targets:", "1 to 16"),
        (
            "[{backend: openai, model: gpt-4o-mini}]",
            "[openai]",
            "10:15: models[0].targets[0]:",
            "{backend: …}",
        ),
        ("name: fast", "name: *", "9:12:", "in quotes"),
        ("name: fast", "name: *-mini", "9:11:", "in quotes"),
        ("name: fast", "name: [fast]", "9:11: models[0].name:", "single value"),
        ("name: fast", 'name: "a\\0b"', "9:11: models[0].name:", "control characters"),
        ("input: 0.15", "input: -1", "11:20: models[0].price.input:", "0 or more"),
        ("input: 0.15", "input: .nan", "11:20: models[0].price.input:", "0 or more"),
        ("input: 0.15", "input: $0.15", "11:20: models[0].price.input:", "no currency"),
        ("input: 0.15", "input: 0,15", "11:22: models[0].price:", "with a point"),
        ("input: 0.15", "input: 1e-10", "11:20: models[0].price.input:", "9 decimal places"),
        ("input: 0.15", "input: 1e999", "11:20: models[0].price.input:", "10000"),
        (", output: 0.60", "", "11:12: models[0].price:", 'Add "output"'),
        ("name: support-bot", "name: null", "13:11: agents[0].name:", "in quotes"),
        ("name: support-bot", "name: support bot", "13:11: agents[0].name:", "letters and digits"),
        ("name: support-bot", "name: !ENV NAME", "13:11:", "Tags"),
        ("[github]", "github", "14:15: agents[0].backends:", "Expected a list"),
        ("[github]", "[gitlab]", "14:16: agents[0].backends[0]:", 'Did you mean "github"?'),
        ("[github]", "[github", "15:19:", "starts on line 14"),
        ("false", "maybe", "15:21: agents[0].allow_unsigned:", "true or false"),
        ("    allow_unsigned", "\tallow_unsigned", "15:1:", "not tabs"),
        ("allow_unsigned: false", "name: again", "15:5:", "already on line 13"),
        ("false\n", "false\n  - name: support-bot\n", "16:11: agents[1].name:", "Line 13 has this name"),
        ("false\n", "false\npolicies: [{name: daily}]\n", "16:12: policies[0]:", 'Add "kind"'),
        ("false\n", "false\n---\ntenant: other\n", "16:1:", "second document"),
    ],
)
def test_one_mistake_is_reported_once_with_its_place_and_changes_nothing(right, wrong, place, advice):
    [mistake] = mistakes_in(SAMPLE.replace(right, wrong, 1))
    assert mistake.startswith(f"f:{place} ")
    assert advice in mistake
    assert not Tenant.objects.exists()


def test_mistakes_of_shape_and_of_value_come_together_in_file_order():
    text = SAMPLE.replace("false", "maybe").replace("kind: mcp", "kind: mpc").replace("d: openai,", "d: x,")
    assert [mistake.split(":")[1] for mistake in mistakes_in(text)] == ["7", "10", "15"]


def test_a_flood_of_mistakes_is_cut_short():
    assert len(mistakes_in("tenant: a\nagents:\n" + "- {nam: x}\n" * 500)) == MAX_MISTAKES


@pytest.mark.parametrize(
    "line",
    [
        "api_key: sk-hunter2",
        "apiKey: sk-hunter2",
        "<<: {api_key:sk-hunter2}",
        "api_key_env: sk-hunter2",
        "api_key_env: gsk_hunter2",
    ],
)
def test_a_pasted_key_is_pointed_to_a_variable_and_never_echoed(line):
    [mistake] = mistakes_in(SAMPLE.replace("api_key_env: PROVIDER_KEY", line))
    assert "api_key_env" in mistake
    assert "hunter2" not in mistake


@pytest.mark.parametrize(
    "url",
    ["https://me:hunter2@llm.example.com", "https://llm.example.com?key=hunter2", '"hunter2', "a: hunter2"],
)
def test_a_secret_in_a_bad_url_is_never_echoed(url):
    [mistake] = mistakes_in(SAMPLE.replace("https://llm.example.com/v1", url))
    assert "hunter2" not in mistake


ALIAS_BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
MERGE_BOMB = "x-0: &a0 {k: v}\n" + "".join(
    f"x-{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(99)
)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"- tenant", "Expected keys and values", id="list"),
        pytest.param(b"tenant: a\n# caf\xe9\n", "f:2:", id="not UTF-8"),
        pytest.param(b"#" * (MAX_BYTES + 1), "limit of 4 MiB", id="too large"),
        pytest.param(b"[" * 1_000_000, "32 levels", id="very deep"),
        pytest.param(b"[" * 40 + b"]" * 40, "32 levels", id="deep"),
        pytest.param(ALIAS_BOMB, "aliases written out", id="alias bomb"),
        pytest.param(MERGE_BOMB, "aliases written out", id="merge bomb"),
        pytest.param("agents: &loop [*loop]", "No anchor", id="alias loop"),
        pytest.param("<<: text", "takes a mapping", id="merged text"),
        pytest.param("[a]: b", "plain word", id="list as key"),
    ],
)
def test_a_file_that_is_no_config_at_all(source, advice):
    [mistake] = mistakes_in(source)
    assert advice in mistake
