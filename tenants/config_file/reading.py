"""The config file's shape. Whether a well-shaped value is allowed is for tenants.actions to say."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from tenants.actions.backends import SETTINGS, read_settings
from tenants.actions.editing import suggestion
from tenants.actions.policies import COMMON_FIELDS, MAX_POLICIES, TOO_MANY
from tenants.config_file import yaml_tree
from tenants.config_file.findings import Findings
from tenants.config_file.values import Value, written
from tenants.models import PRICE_PARTS, Policy
from tenants.policies.base import Spec
from tenants.policies.kinds import KINDS
from tenants.policies.reading import InvalidSpec, read_written
from tenants.policies.rules import Authzen
from tenants.tool_settings import ToolSettings
from tenants.webhooks import Topic, Webhook

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
NOT_A_VARIABLE = (
    "Give the name of an environment variable that holds the key, such as OPENAI_API_KEY, "
    "with no $ and never the key itself."
)
# No model costs so little per million tokens, and nearly all cost less than this per token.
_LIKELY_PER_TOKEN = Decimal("0.0005")


@dataclass(frozen=True)
class Entry:
    source: Value
    name: str


@dataclass(frozen=True)
class BackendEntry(Entry):
    kind: str
    url: str
    api_key_env: str
    settings: ToolSettings


@dataclass(frozen=True)
class ModelEntry(Entry):
    targets: list[tuple[str, str]]
    price: dict[str, Decimal]

    def references(self) -> list[tuple[str, Value]]:
        """Each backend that it names, and where."""
        places = self.source["targets"].items()
        return [(name, place["backend"]) for (name, _), place in zip(self.targets, places, strict=True)]


@dataclass(frozen=True)
class AgentEntry(Entry):
    backends: list[str]
    allow_unsigned: bool
    allow_personal_keys: bool
    team: str

    def references(self) -> list[tuple[str, Value]]:
        return list(zip(self.backends, self.source["backends"].items(), strict=True))


@dataclass(frozen=True)
class PolicyEntry(Entry):
    kind: str
    mode: str
    agents: list[str]
    spec: Spec

    def references(self) -> list[tuple[str, Value]]:
        return [(self.spec.backend, self.source["backend"])] if isinstance(self.spec, Authzen) else []


@dataclass(frozen=True)
class WebhookEntry(Entry):
    url_env: str
    secret_env: str
    format: str
    events: list[str]
    enabled: bool


@dataclass(frozen=True)
class Section[EntryT: Entry]:
    entries: list[EntryT]
    # Also those of entries that have a mistake, so that it is not reported again wherever they are used.
    names: set[str]


@dataclass(frozen=True)
class Config:
    """The well-shaped part of a file. `findings` holds the mistakes in the rest."""

    source: Value
    findings: Findings
    tenant: str
    backends: Section[BackendEntry]
    models: Section[ModelEntry]
    agents: Section[AgentEntry]
    policies: Section[PolicyEntry]
    webhooks: Section[WebhookEntry]

    def has_key(self, key: str) -> bool:
        return isinstance(self.source.node.value, dict) and key in self.source.node.value


def read_config(source: bytes) -> Config:
    """Read a file. Raises InvalidConfig if it is not YAML or names no tenant."""
    findings = Findings()
    root = Value(yaml_tree.parse(source), "", findings)
    if not root.is_given:
        root.mistake('The file is empty. Start it with the tenant\'s name, such as "tenant: acme".')
        raise findings.error()
    root.check_keys(["tenant"], ["backends", "models", "agents", "policies", "webhooks"], ignoring="x-")
    if isinstance(policies := root["policies"].node.value, list) and len(policies) > MAX_POLICIES:
        root["policies"].mistake(TOO_MANY)
        raise findings.error()
    config = Config(
        root,
        findings,
        root["tenant"].text(),
        _section(root["backends"], _backend),
        _section(root["models"], _model),
        _section(root["agents"], _agent),
        _section(root["policies"], _policy),
        _section(root["webhooks"], _webhook),
    )
    if not config.tenant and findings.mistakes:
        raise findings.error()
    return config


def _section[EntryT: Entry](listing: Value, read_entry: Callable[[Value], EntryT]) -> Section[EntryT]:
    entries = []
    first_lines: dict[str, int] = {}
    mistakes = listing.findings.mistakes
    for item in listing.items():
        mistakes_before = len(mistakes)
        entry = read_entry(item)
        if entry.name in first_lines:
            item["name"].mistake(
                f"Line {first_lines[entry.name]} has this name already. Rename or remove one."
            )
        elif entry.name:
            first_lines[entry.name] = item.node.line
        if len(mistakes) == mistakes_before:
            entries.append(entry)
    return Section(entries, set(first_lines))


def _backend(item: Value) -> BackendEntry:
    item.check_keys(["name", "kind", "url"], ["api_key_env", *SETTINGS])
    variable = item["api_key_env"].text()
    if variable and not _VARIABLE_NAME.fullmatch(variable):
        item["api_key_env"].mistake(NOT_A_VARIABLE)
    kind, settings = item["kind"].text(), ToolSettings()
    try:
        settings = read_settings(kind, {name: written(item[name].node) for name in SETTINGS})
    except InvalidSpec as error:
        for mistake in error.mistakes:
            item.spec_mistake(mistake)
    return BackendEntry(item, item["name"].text(), kind, item["url"].text(), variable, settings)


def _model(item: Value) -> ModelEntry:
    item.check_keys(["name", "targets"], ["price"])
    targets = []
    for target in item["targets"].items():
        target.check_keys(["backend"], ["model"])
        targets.append((target["backend"].text(), target["model"].text()))
    return ModelEntry(item, item["name"].text(), targets, _price(item["price"]))


def _price(price: Value) -> dict[str, Decimal]:
    if not price.is_given:
        return {}
    price.check_keys(["input", "output"], ["cached_input", "cache_write"])
    parts = {part: price[part].amount() for part in PRICE_PARTS if price[part].is_given}
    if 0 < max(parts.values(), default=0) < _LIKELY_PER_TOKEN:
        price.warn("This looks like a price per token. Prices are in USD per million tokens.")
    return parts


def _agent(item: Value) -> AgentEntry:
    item.check_keys(["name"], ["backends", "allow_unsigned", "allow_personal_keys", "team"])
    backends = [backend.text() for backend in item["backends"].items()]
    unsigned, personal = item["allow_unsigned"].flag(), item["allow_personal_keys"].flag()
    return AgentEntry(item, item["name"].text(), backends, unsigned, personal, item["team"].text())


def _policy(item: Value) -> PolicyEntry:
    kind, spec, given = item["kind"].text(), Spec(), written(item.node)
    if kind in KINDS:
        fields = {key: value for key, value in given.items() if key not in COMMON_FIELDS}
        try:
            spec = read_written(KINDS[kind], fields, beside=COMMON_FIELDS)
        except InvalidSpec as error:
            for mistake in error.mistakes:
                item.spec_mistake(mistake)
    elif isinstance(item["kind"].node.value, str):
        item["kind"].mistake(f"There is no such kind. {suggestion(kind[:100].lower(), KINDS)}")
    # Which other keys belong is the spec's to say.
    item.check_keys(["name", "kind"], list(given) if isinstance(given, dict) else [])
    agents = [agent.text() for agent in item["agents"].items()]
    mode = item["mode"].text() if item["mode"].is_given else Policy.Mode.ENFORCE.value
    return PolicyEntry(item, item["name"].text(), kind, mode, agents, spec)


def _webhook(item: Value) -> WebhookEntry:
    secret_keys = [key for key in ("url", "secret") if item[key].is_given]
    item.check_keys(["name"], ["url_env", "secret_env", "format", "events", "enabled", *secret_keys])
    variables = []
    for key, what in (("url", "URL"), ("secret", "secret")):
        if key in secret_keys:
            item[key].mistake(f"Keep the {what} out of this file. Put it in a variable, named in {key}_env.")
        if (variable := item[f"{key}_env"].text()) and not _VARIABLE_NAME.fullmatch(variable):
            item[f"{key}_env"].mistake(not_a_variable(what))
        variables.append(variable)
    url_env, secret_env = variables
    return WebhookEntry(
        item,
        item["name"].text(),
        url_env,
        secret_env,
        item["format"].text() if item["format"].is_given else Webhook.Format.JSON.value,
        [event.text() for event in item["events"].items()] if item["events"].is_given else Topic.values,
        item["enabled"].flag() if item["enabled"].is_given else True,
    )


def not_a_variable(what: str) -> str:
    return f"Give the name of an environment variable that holds the {what}, with no $."
