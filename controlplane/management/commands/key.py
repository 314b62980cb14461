from typing import Any

from django.core.management.base import CommandError, CommandParser

from controlplane.bootstrap import prepare_database
from controlplane.management.base import CountersignCommand, find_tenant
from tenants.actions.editing import editing
from tenants.actions.keys import create_agent_key, create_rest_key, revoke_key
from tenants.keys import DEFAULT_SCOPES, Scope, key_hash
from tenants.models import AgentKey, Key, RestKey, Tenant
from tenants.roles import COMMAND_LINE, REST_KEY_ROLES

# The two kinds of key number their rows apart, so an id says which kind it is.
ID_PREFIXES: dict[type[Key], str] = {AgentKey: "agent", RestKey: "rest"}


class Command(CountersignCommand):
    help = "Create, list and revoke a tenant's agent keys and REST keys."
    option_for_field = {"subject": "--subject", "scopes": "--scope"}

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser("create", help="print a new key, once")
        listing = actions.add_parser("list", help="list the keys that are in force")
        revoke = actions.add_parser("revoke", help="refuse a key from the next call on")
        for action in (create, listing, revoke):
            action.add_argument("--tenant", required=True)

        holder = create.add_mutually_exclusive_group(required=True)
        holder.add_argument("--agent", help="make a key for this agent")
        holder.add_argument(
            "--role",
            choices=[role for role, _ in REST_KEY_ROLES],
            help="make a REST key with this role",
        )
        create.add_argument("--subject", default="", help="the person or customer that the agent acts for")
        create.add_argument(
            "--scope",
            action="append",
            default=[],
            help=f"add a scope to an agent key's defaults, such as {Scope.CONTENT}; may be repeated",
        )
        revoke.add_argument("key", metavar="KEY", help="an id from `key list`, or the key itself")

    def handle(self, *args: Any, **options: Any) -> None:
        if options.get("role") and (options["subject"] or options["scope"]):
            raise CommandError(
                "--subject and --scope go with --agent. A REST key has only its role.", returncode=2
            )
        prepare_database()
        tenant = find_tenant(options["tenant"])
        match options["action"]:
            case "create":
                self._create(tenant, options)
            case "list":
                self._list(tenant)
            case "revoke":
                self._revoke(tenant, options["key"])

    def _create(self, tenant: Tenant, options: dict[str, Any]) -> None:
        key: Key
        with editing(COMMAND_LINE, tenant) as edit:
            if options["role"]:
                key, secret = create_rest_key(edit, role=options["role"])
            else:
                scopes = [*DEFAULT_SCOPES, *options["scope"]]
                key, secret = create_agent_key(
                    edit, agent=options["agent"], subject=options["subject"], scopes=scopes
                )
        self.stderr.write(f"Created key {_id_of(key)}. Keep it now: it is not shown again.")
        self.stdout.write(secret)

    def _list(self, tenant: Tenant) -> None:
        rows = [("ID", "KEY", "CREATED", "AGENT", "MAY", "SUBJECT")]
        for key in AgentKey.active(tenant).select_related("agent").order_by("id"):
            rows.append((*_identity(key), key.agent.name, ",".join(key.scopes), key.subject or "-"))
        for rest_key in RestKey.active(tenant).order_by("id"):
            rows.append((*_identity(rest_key), "-", rest_key.role, "-"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            self.stdout.write("  ".join(map(str.ljust, row, widths)).rstrip())

    def _revoke(self, tenant: Tenant, id_or_secret: str) -> None:
        key = _find_key(tenant, id_or_secret)
        with editing(COMMAND_LINE, tenant) as edit:
            revoke_key(edit, key)
        self.stdout.write(
            f"Key {_id_of(key)} ({key.hint}) {'is' if edit.changes else 'was already'} revoked."
        )


def _id_of(key: Key) -> str:
    return f"{ID_PREFIXES[type(key)]}-{key.pk}"


def _identity(key: Key) -> tuple[str, str, str]:
    return _id_of(key), key.hint, f"{key.created_at:%Y-%m-%d}"


def _find_key(tenant: Tenant, id_or_secret: str) -> Key:
    prefix, _, number = id_or_secret.partition("-")
    for model, id_prefix in ID_PREFIXES.items():
        if prefix == id_prefix and number.isdecimal():
            found = model.of(tenant).filter(pk=int(number))
        else:
            found = model.of(tenant).filter(hash=key_hash(id_or_secret.encode(errors="replace")))
        if key := found.first():
            return key
    raise CommandError(f"There is no such key. `countersign key list --tenant {tenant.slug}` shows the ids.")
