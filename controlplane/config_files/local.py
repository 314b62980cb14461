"""`apply` and `export` where the database is: for the command line there, and behind REST."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager

from controlplane.config_files.report import Applied, Exported, Mistaken, placed
from controlplane.policy_warnings import some_of, warn_of_idle_rules
from controlplane.private_addresses import is_plainly_refused
from tenants.config_file.applying import Outcome, apply_config
from tenants.config_file.difference import describe_change
from tenants.config_file.exporting import export_config
from tenants.config_file.findings import InvalidConfig, printable
from tenants.config_file.reading import Config, read_config
from tenants.models import AddressAllowance, Backend, Change, Tenant
from tenants.roles import COMMAND_LINE, Actor
from tenants.validators import host_and_port
from tenants.webhooks import Webhook

# What decides where a variable's value is sent.
_DESTINATION = ("api_key_env", "url", "auth")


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
    # This leaves the tenant at the version that it read.
    file = export_config(tenant)
    return Exported(tenant.config_version, file, list(variables_named_by_others(actor, tenant)))


def variables_named_by_others(reader: Actor, tenant: Tenant) -> Iterator[str]:
    """An admin may name any variable, and whoever applies the export would hand over their own."""
    trusted = {reader.name, COMMAND_LINE.name}
    naming = Backend.active(tenant).exclude(api_key_env="")
    changes = Change.of(tenant).filter(kind=Backend.noun, name__in=naming.values("name")).order_by("id")
    last_actor = {
        change.name: change.actor
        for change in changes.iterator()
        if any((change.before or {}).get(part) != (change.after or {}).get(part) for part in _DESTINATION)
    }
    for backend in naming.order_by("name"):
        if (actor := last_actor.get(backend.name, COMMAND_LINE.name)) not in trusted:
            yield printable(
                f'Applying this file gives the backend "{backend}" your {backend.api_key_env}. '
                f"Check it first: {actor} last set that variable's name, or where the key goes."
            )
    yield from _webhook_variables_named_by_others(trusted, tenant)


def _webhook_variables_named_by_others(trusted: set[str], tenant: Tenant) -> Iterator[str]:
    for webhook in Webhook.active(tenant).order_by("name"):
        changes = Change.of(tenant).filter(kind=Webhook.noun, name=webhook.name).order_by("-id")
        for part in ("url_env", "secret_env"):
            if variable := getattr(webhook, part):
                actor = next(each.actor for each in changes if (each.before or {}).get(part) != variable)
                if actor not in trusted:
                    yield printable(
                        f'Applying this file gives the webhook "{webhook}" your {variable}. '
                        f"Check it first: {actor} last set that variable's name."
                    )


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
