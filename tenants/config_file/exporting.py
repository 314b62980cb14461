"""Writes a tenant's configuration as a file that applies back with no change."""

from decimal import Decimal
from typing import Any

import yaml

from tenants.config_file.stored import Stored, load_stored
from tenants.models import Tenant


class _Dumper(yaml.CSafeDumper):
    def represent_amount(self, amount: Decimal) -> yaml.ScalarNode:
        text = f"{amount.normalize():f}"
        return self.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)


_Dumper.add_representer(Decimal, _Dumper.represent_amount)


def export_config(tenant: Tenant) -> str:
    stored = _load_one_version(tenant)
    document = {
        "tenant": tenant.slug,
        "backends": [
            _without_defaults(name=row.name, kind=row.kind, url=row.url, api_key_env=row.api_key_env)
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
        "agents": [_without_defaults(**row.describe()) for row in stored.agents.values()],
    }
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)


def _load_one_version(tenant: Tenant) -> Stored:
    # Reading again after an edit is cheaper for the gateway than a lock on the tenant.
    while True:
        version = tenant.config_version
        stored = load_stored(tenant)
        tenant.refresh_from_db(fields=["config_version"])
        if tenant.config_version == version:
            return stored


def _without_defaults(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
