"""`apply` and `export` where the database is: for the command line there, and behind REST."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from controlplane.config_files.report import Applied, Exported, Mistaken, placed
from controlplane.config_files.variables import named_by_others
from controlplane.policy_warnings import some_of, warn_of_idle_rules
from controlplane.private_addresses import is_plainly_refused
from tenants.config_file.applying import Outcome, apply_config
from tenants.config_file.difference import describe_change
from tenants.config_file.exporting import export_config
from tenants.config_file.findings import InvalidConfig, printable
from tenants.config_file.reading import Config, read_config
from tenants.models import AddressAllowance, Tenant
from tenants.roles import Actor
from tenants.validators import host_and_port


def apply_file(
    actor: Actor,
    source: bytes,
    variables: Mapping[str, str],
    *,
    prune: bool,
    dry_run: bool,
    within: Callable[[Config], AbstractContextManager[object]],
) -> Applied:
    """Raises Mistaken. `within` is entered once the file is read, around the work on the database."""
    try:
        config = read_config(source)
        with within(config):
            outcome = apply_config(actor, config, variables, prune=prune, dry_run=dry_run)
    except InvalidConfig as error:
        raise Mistaken(placed(error.mistakes)) from None
    _warn_of_private_addresses(config)
    if outcome.result:
        warn_of_idle_rules(config, outcome.result)
    kept = f"Kept, though not in the file: {some_of(outcome.unlisted)}. --prune removes them."
    return Applied(
        version=outcome.version - (dry_run and bool(outcome.changes)),
        difference=[
            *([f"+ tenant {config.tenant}"] if outcome.tenant_is_new else []),
            *(line for change in outcome.changes for line in describe_change(change)),
        ],
        summary=_summary(config, outcome, dry_run),
        warnings=placed(config.findings.warnings),
        notes=[kept] if outcome.unlisted else [],
    )


def export_file(actor: Actor, tenant: Tenant) -> Exported:
    while True:
        version, foreign = tenant.config_version, dict(named_by_others(actor, tenant))
        # This leaves the tenant at the version that it read.
        file = export_config(tenant, foreign)
        if tenant.config_version == version:
            break
    warnings = [
        printable(
            f'The {noun} "{name}" has its {field} left out: {setter} last set it, or where its value goes. '
            "What is stored stays."
        )
        for (noun, name, field), setter in foreign.items()
    ]
    return Exported(version, file, warnings)


def _summary(config: Config, outcome: Outcome, dry_run: bool) -> str:
    verbs = Counter(change.verb for change in outcome.changes)
    if outcome.tenant_is_new:
        verbs["added"] += 1
    totals = ", ".join(f"{count} {verb}" for verb, count in sorted(verbs.items()))
    if verbs and dry_run:
        return f"Dry run, so nothing was saved. It would be: {totals}."
    return f"{totals or 'No changes'}. Tenant {config.tenant} is at version {outcome.version}."


def _warn_of_private_addresses(config: Config) -> None:
    tenant = Tenant.objects.filter(slug=config.tenant).first()
    allowed = set(AddressAllowance.of(tenant).values_list("host", "port")) if tenant else set()
    for backend in config.backends.entries:
        if is_plainly_refused(backend.url) and host_and_port(backend.url) not in allowed:
            backend.source["url"].warn(
                "Calls to this private address will be refused. Add it to COUNTERSIGN_PRIVATE_NETWORKS "
                "where the server runs, or add an address allowance in the admin."
            )
