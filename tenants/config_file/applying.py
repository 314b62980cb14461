"""Makes a tenant match a config file, all at once or not at all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import transaction

from tenants.actions.agents import AgentBatch, retire_agents
from tenants.actions.backends import retire_backend, save_backend
from tenants.actions.editing import Edit, editing, suggestion
from tenants.actions.policies import (
    STARTER,
    PolicyBatch,
    add_starter_policy,
    is_untouched_starter,
    retire_policy,
)
from tenants.actions.routes import retire_route, save_route
from tenants.actions.tenants import create_tenant
from tenants.actions.webhooks import retire_webhook
from tenants.config_file.reading import (
    NOT_A_VARIABLE,
    AgentEntry,
    BackendEntry,
    Config,
    ModelEntry,
    PolicyEntry,
)
from tenants.config_file.stored import Stored, load_stored
from tenants.config_file.values import Value
from tenants.config_file.webhooks import apply_webhook
from tenants.models import (
    SERVED_MODEL_KINDS,
    TOOL_KINDS,
    Agent,
    Backend,
    BackendKind,
    Change,
    ModelRoute,
    Policy,
    Tenant,
)
from tenants.roles import Actor

# The entries that may name a backend.
User = ModelEntry | AgentEntry | PolicyEntry
_PURPOSES = (SERVED_MODEL_KINDS, TOOL_KINDS, (BackendKind.AUTHZEN,))


@dataclass(frozen=True)
class Outcome:
    tenant_is_new: bool
    version: int
    changes: list[Change]
    # What the tenant has and the file lacks, such as "agent support-bot", unless it was pruned.
    unlisted: list[str]
    # The tenant as the file leaves it, even in a dry run. Read only for a file that has policies.
    result: Stored | None


def apply_config(
    actor: Actor, config: Config, variables: Mapping[str, str], *, prune: bool = False, dry_run: bool = False
) -> Outcome:
    """Apply a file, or raise InvalidConfig with its mistakes. `variables` hold the keys that it names.

    A dry run does all the same work and rolls it back, so it finds all the same mistakes.
    """
    with transaction.atomic():
        existing = Tenant.objects.filter(slug=config.tenant).first()
        tenant = existing or _create_tenant(actor, config)
        with editing(actor, tenant) as edit:
            if existing is None and _leaves_room_for_starter(config, prune):
                # In this edit, so that it shows in the difference.
                add_starter_policy(edit)
            unlisted = _Application(edit, config, variables, prune).run()
            if config.findings.mistakes:
                raise config.findings.error()
        result = load_stored(tenant) if config.policies.entries else None
        transaction.set_rollback(dry_run)
    return Outcome(existing is None, tenant.config_version, edit.changes, unlisted, result)


def _leaves_room_for_starter(config: Config, prune: bool) -> bool:
    return STARTER["name"] not in config.policies.names and not (prune and config.has_key("policies"))


def _create_tenant(actor: Actor, config: Config) -> Tenant:
    with _placing_refusals(config.source):
        return create_tenant(actor, slug=config.tenant, starter_policy=False)
    raise config.findings.error()


class _Application:
    def __init__(self, edit: Edit, config: Config, variables: Mapping[str, str], prune: bool) -> None:
        self._edit = edit
        self._config = config
        self._variables = variables
        self._prune = prune
        self._stored = load_stored(edit.tenant)
        self._agents = AgentBatch(edit, self._stored.agents)
        kept = {name: row for name, row in self._stored.policies.items() if not self._prunes(row)}
        self._policies = PolicyBatch(edit, kept)
        self._known_backends = config.backends.names | (set() if prune else set(self._stored.backends))
        # The backends that are as the file wants them.
        self._ready_backends = self._known_backends - config.backends.names

    def run(self) -> list[str]:
        config, stored = self._config, self._stored
        agents = [row for name, row in stored.agents.items() if name not in config.agents.names]
        models = [row for name, row in stored.models.items() if name not in config.models.names]
        backends = [row for name, row in stored.backends.items() if name not in config.backends.names]
        policies = [row for row in stored.policies.values() if self._lacks(row)]
        kept_webhooks = self._apply_webhooks()
        if not self._prune:
            self._save_entries()
            unlisted: list[Backend | ModelRoute | Agent | Policy] = [*backends, *models, *agents, *policies]
            return [f"{row.noun} {row.name}" for row in unlisted] + kept_webhooks
        for policy in policies:
            retire_policy(self._edit, policy)
        retire_agents(self._edit, agents)
        for model in models:
            retire_route(self._edit, model)
        self._save_entries()
        # After a mistake, an entry that was left as it was may still use one.
        if not config.findings.mistakes:
            for backend in backends:
                retire_backend(self._edit, backend)
        return []

    def _apply_webhooks(self) -> list[str]:
        """Returns those that the file lacks and that were kept."""
        # A deleted URL cannot be had again, so a file that never speaks of webhooks leaves them alone.
        if not self._config.has_key("webhooks"):
            return []
        section, stored = self._config.webhooks, self._stored.webhooks
        unlisted = [row for name, row in stored.items() if name not in section.names]
        while self._prune and unlisted:
            retire_webhook(self._edit, unlisted.pop(0))
        for entry in section.entries:
            apply_webhook(self._edit, entry, stored.get(entry.name), self._variables)
        return [f"{row.noun} {row.name}" for row in unlisted]

    def _lacks(self, policy: Policy) -> bool:
        if self._config.has_key("policies"):
            return policy.name not in self._config.policies.names
        # A file that never speaks of policies has not chosen to go without the one that tenants start with.
        return not is_untouched_starter(policy)

    def _prunes(self, policy: Policy) -> bool:
        return self._prune and self._lacks(policy)

    def _save_entries(self) -> None:
        """Save each model, agent and policy as soon as its backends are ready.

        A backend that changes its purpose goes in a second round, once its old users have let go of it.
        """
        config = self._config
        users: list[User] = [*config.models.entries, *config.agents.entries, *config.policies.entries]
        waiting = [entry for entry in users if self._backends_exist(entry)]
        for second_round in (False, True):
            for backend in config.backends.entries:
                if self._changes_purpose(backend) == second_round:
                    self._save_backend(backend)
            waiting = [entry for entry in waiting if not self._save_if_ready(entry)]
            self._agents.save()
        with _placing_refusals(config.source["policies"]):
            self._policies.check_limits()

    def _changes_purpose(self, entry: BackendEntry) -> bool:
        stored = self._stored.backends.get(entry.name)
        return stored is not None and any(
            stored.kind in kinds and entry.kind not in kinds for kinds in _PURPOSES
        )

    def _backends_exist(self, entry: User) -> bool:
        missing = [(name, value) for name, value in entry.references() if name not in self._known_backends]
        for name, value in missing:
            if name in self._stored.backends:
                value.mistake(f'--prune would remove the backend "{name}". Add it to the file.')
            else:
                value.mistake(f'There is no backend "{name}". {suggestion(name, self._known_backends)}')
        return not missing

    def _save_if_ready(self, entry: User) -> bool:
        if not all(name in self._ready_backends for name, _ in entry.references()):
            return False
        with _placing_refusals(entry.source):
            if isinstance(entry, ModelEntry):
                self._save_model(entry)
            elif isinstance(entry, AgentEntry):
                self._agents.add(
                    name=entry.name,
                    backends=entry.backends,
                    allow_unsigned=entry.allow_unsigned,
                    allow_personal_keys=entry.allow_personal_keys,
                    team=entry.team,
                )
            else:
                self._policies.save(
                    name=entry.name, kind=entry.kind, spec=entry.spec, agents=entry.agents, mode=entry.mode
                )
        return True

    def _save_backend(self, entry: BackendEntry) -> None:
        with _placing_refusals(entry.source):
            save_backend(
                self._edit,
                name=entry.name,
                kind=entry.kind,
                url=entry.url,
                api_key=self._api_key(entry),
                api_key_env=entry.api_key_env,
                settings=entry.settings,
            )
            self._ready_backends.add(entry.name)
            for index, pattern in enumerate(entry.settings.consequential):
                if pattern.startswith(prefix := f"{entry.name}__"):
                    advice = f'This takes the backend\'s own names of tools, so leave out "{prefix}".'
                    entry.source.at("consequential", index).warn(advice)
            if entry.kind not in (*SERVED_MODEL_KINDS, *TOOL_KINDS, BackendKind.AUTHZEN):
                entry.source["kind"].warn(
                    f"This release stores {entry.kind} backends but serves no calls to them."
                )

    def _api_key(self, entry: BackendEntry) -> str | None:
        """The key to store, or None to keep whatever is stored."""
        variable, source = entry.api_key_env, entry.source["api_key_env"]
        if not variable:
            return None
        if key := self._variables.get(variable, "").strip():
            return key
        stored = self._stored.backends.get(entry.name)
        if variable != variable.upper() and not (stored and stored.api_key_env == variable):
            # Some providers' keys would pass for a variable's name, so this is neither shown nor stored.
            source.mistake(f"No variable of this name is set. {NOT_A_VARIABLE}")
        elif stored and stored.has_api_key:
            source.warn(f"{variable} is not set, so the stored key is kept.")
        else:
            source.mistake(
                f"{variable} is not set, and this backend has no stored key. Export it and try again."
            )
        return None

    def _save_model(self, entry: ModelEntry) -> None:
        # Saving costs several queries, so a large file is brisk only if what already matches is passed over.
        stored = self._stored.models.get(entry.name)
        if (
            stored is None
            or [(target.backend.name, target.model) for target in stored.targets.all()] != entry.targets
            or (stored.price or {}) != entry.price
        ):
            save_route(self._edit, name=entry.name, targets=entry.targets, price=entry.price)


@contextmanager
def _placing_refusals(source: Value) -> Iterator[None]:
    """Note an action's refusal at the key that caused it, and carry on to find the next mistake."""
    try:
        yield
    except ValidationError as error:
        for field, messages in error.message_dict.items():
            message = " ".join(messages)
            if field == NON_FIELD_ERRORS:
                source.mistake(message)
            elif field == "slug":
                source["tenant"].mistake(message)
            elif field == "api_key":
                source["api_key_env"].mistake(
                    f"{message} It is read from the variable that api_key_env names."
                )
            elif field.startswith("price_"):
                source["price"][field.removeprefix("price_")].mistake(message)
            else:
                source[field].mistake(message)
