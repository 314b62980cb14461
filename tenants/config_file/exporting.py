"""Writes a tenant's configuration as a file that applies back with no change."""

from collections.abc import Container
from datetime import datetime
from decimal import Decimal
from textwrap import indent
from typing import Any, NamedTuple

import yaml

from tenants.actions.agents import grants_of
from tenants.config_file.stored import Stored, load_stored
from tenants.models import Backend, Policy, Tenant
from tenants.policies.kinds import read_spec
from tenants.policies.scalars import NUMBER
from tenants.policies.shapes import given_fields
from tenants.webhooks import Topic, Webhook


class Variable(NamedTuple):
    """Where an object names an environment variable."""

    noun: str
    name: str
    field: str


class _Dumper(yaml.CSafeDumper):
    def represent_amount(self, amount: Decimal) -> yaml.ScalarNode:
        text = f"{amount.normalize():f}"
        return self.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)

    def represent_moment(self, moment: datetime) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:timestamp", moment.isoformat().replace("+00:00", "Z"))

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML leaves 1e3 and tRUE bare, which inside a JSON Schema would be read back as other types.
        ambiguous = NUMBER.fullmatch(text) or text.lower() in ("true", "false")
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="'" if ambiguous else None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(Decimal, _Dumper.represent_amount)
_Dumper.add_representer(datetime, _Dumper.represent_moment)
_Dumper.add_representer(str, _Dumper.represent_text)


def export_config(tenant: Tenant, withheld: Container[Variable] = ()) -> str:
    stored, grants = _load_one_version(tenant)

    def variables(row: Backend | Webhook, *fields: str) -> dict[str, str]:
        return {each: getattr(row, each) for each in fields if (row.noun, row.name, each) not in withheld}

    document = {
        "tenant": tenant.slug,
        "backends": [
            _without_defaults(name=row.name, kind=row.kind, url=row.url, **variables(row, "api_key_env"))
            | given_fields(row.tool_settings())
            for row in stored.backends.values()
        ],
        "models": [
            _without_defaults(
                name=row.name,
                targets=[
                    _without_defaults(backend=target.backend.name, model=target.model)
                    for target in row.targets.all()
                ],
                price=row.price,
            )
            for row in stored.models.values()
        ],
        "agents": [_without_defaults(**row.describe_with(grants[row.pk])) for row in stored.agents.values()],
        "policies": [_policy(row) for row in stored.policies.values()],
    } | _without_defaults(
        webhooks=[_webhook(row, variables(row, "url_env", "secret_env")) for row in stored.webhooks.values()]
    )
    # Lists are indented as in the docs, so that an example can be pasted at the end of one.
    return "".join(
        f"{key}:\n{indent(as_yaml(value), '  ')}"
        if isinstance(value, list) and value
        else as_yaml({key: value})
        for key, value in document.items()
    )


def as_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _policy(row: Policy) -> dict[str, Any]:
    mode = row.mode != Policy.Mode.ENFORCE and row.mode
    common = _without_defaults(name=row.name, kind=row.kind, mode=mode, agents=row.agents)
    return common | given_fields(read_spec(row.kind, row.spec))


def _webhook(row: Webhook, variables: dict[str, str]) -> dict[str, Any]:
    return _without_defaults(
        name=row.name,
        **variables,
        format=row.format != Webhook.Format.JSON and row.format,
        events=row.events != Topic.values and row.events,
    ) | ({} if row.enabled else {"enabled": False})


def _load_one_version(tenant: Tenant) -> tuple[Stored, dict[int, list[str]]]:
    # Reading again after an edit is cheaper for the gateway than a lock on the tenant.
    while True:
        version = tenant.config_version
        stored = load_stored(tenant)
        grants = grants_of(stored.agents.values())
        tenant.refresh_from_db(fields=["config_version"])
        if tenant.config_version == version:
            return stored, grants


def _without_defaults(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
