import re
from argparse import ArgumentTypeError, BooleanOptionalAction
from datetime import UTC, datetime, timedelta
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.utils import timezone

from controlplane.bootstrap import prepare_database
from controlplane.management.base import CountersignCommand, find_tenant
from tenants.actions.editing import editing
from tenants.actions.keys import (
    DEFAULT_OVERLAP,
    create_agent_key,
    create_rest_key,
    revoke_key,
    rotate_agent_key,
)
from tenants.keys import DEFAULT_SCOPES, Scope, key_hash
from tenants.models import AgentKey, Key, RestKey, Tenant
from tenants.roles import COMMAND_LINE, REST_KEY_ROLES

# The two kinds of key number their rows apart, so an id says which kind it is.
ID_PREFIXES: dict[type[Key], str] = {AgentKey: "agent", RestKey: "rest"}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_AGENT_OPTIONS = ("subject", "member", "team", "scope", "no_default_scopes", "expires")


class Command(CountersignCommand):
    help = "Create, list, rotate and revoke a tenant's agent keys and REST keys."
    option_for_field = {name: f"--{name}" for name in ("subject", "member", "team", "overlap")} | {
        "scopes": "--scope",
        "expires_at": "--expires",
    }

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        create = actions.add_parser("create", help="print a new key, once")
        listing = actions.add_parser("list", help="list the keys that are in force")
        revoke = actions.add_parser("revoke", help="refuse a key from the next call on")
        rotate = actions.add_parser("rotate", help="print a new agent key, and let the old one run out")
        for action in (create, listing, revoke, rotate):
            action.add_argument("--tenant", required=True)

        holder = create.add_mutually_exclusive_group(required=True)
        holder.add_argument("--agent", help="make a key for this agent")
        holder.add_argument(
            "--role",
            choices=[role for role, _ in REST_KEY_ROLES],
            help="make a REST key with this role",
        )
        create.add_argument(
            "--read-content",
            action=BooleanOptionalAction,
            help="whether a REST key reads prompts and replies (default: as its role does)",
        )
        create.add_argument("--subject", default="", help="the person or customer that the agent acts for")
        create.add_argument(
            "--scope",
            action="append",
            default=[],
            help=f"add a scope to an agent key's defaults, such as {Scope.CONTENT}; may be repeated",
        )
        create.add_argument("--no-default-scopes", action="store_true", help="give only the scopes named")
        create.add_argument(
            "--member", metavar="EMAIL", help="make a personal key, which ends with the membership"
        )
        create.add_argument("--team", default="", help="count it under this team instead of the agent's")
        for action in (create, rotate):
            action.add_argument(
                "--expires",
                type=_moment,
                metavar="WHEN",
                help="a time such as 2030-01-31, or a life such as 90d",
            )
        rotate.add_argument(
            "--overlap",
            type=_duration,
            default=DEFAULT_OVERLAP,
            metavar="TIME",
            help="how long the old key goes on working, such as 30m (default: 24h)",
        )
        for action in (revoke, rotate):
            action.add_argument("key", metavar="KEY", help="an id from `key list`, or the key itself")

    def handle(self, *args: Any, **options: Any) -> None:
        if options.get("role") and any(options[name] for name in _AGENT_OPTIONS):
            raise CommandError("These options go with --agent. A REST key has only its role.", returncode=2)
        if options.get("agent") and options["read_content"] is not None:
            message = f"This option goes with --role. For an agent key, use --scope {Scope.CONTENT}."
            raise CommandError(message, returncode=2)
        if options.get("no_default_scopes") and not options["scope"]:
            raise CommandError("--no-default-scopes needs at least one --scope.", returncode=2)
        prepare_database()
        tenant = find_tenant(options["tenant"])
        match options["action"]:
            case "create":
                self._create(tenant, options)
            case "list":
                self._list(tenant)
            case "revoke":
                self._revoke(tenant, options["key"])
            case "rotate":
                self._rotate(tenant, options)

    def _create(self, tenant: Tenant, options: dict[str, Any]) -> None:
        key: Key
        with editing(COMMAND_LINE, tenant) as edit:
            if options["role"]:
                key, secret = create_rest_key(
                    edit, role=options["role"], read_content=options["read_content"]
                )
            else:
                key, secret = create_agent_key(
                    edit,
                    scopes=[*(() if options["no_default_scopes"] else DEFAULT_SCOPES), *options["scope"]],
                    expires_at=options["expires"],
                    **{name: options[name] for name in ("agent", "subject", "member", "team")},
                )
        self._show(key, secret)

    def _rotate(self, tenant: Tenant, options: dict[str, Any]) -> None:
        old = _find_key(tenant, options["key"])
        if not isinstance(old, AgentKey):
            raise CommandError("Only agent keys rotate. Create a new REST key, then revoke this one.")
        with editing(COMMAND_LINE, tenant) as edit:
            key, secret = rotate_agent_key(
                edit, old, overlap=options["overlap"], expires_at=options["expires"]
            )
        old.refresh_from_db()
        self.stderr.write(f"Key {_id_of(old)} works until {_minute(old.expires_at)}.")
        self._show(key, secret)

    def _show(self, key: Key, secret: str) -> None:
        self.stderr.write(f"Created key {_id_of(key)}. Keep it now: it is not shown again.")
        self.stdout.write(secret)

    def _list(self, tenant: Tenant) -> None:
        rows = [("ID", "KEY", "CREATED", "AGENT", "MAY", "SUBJECT", "EXPIRES", "USED")]
        for key in AgentKey.in_force(tenant).select_related("agent", "use").order_by("id"):
            times = _minute(key.expires_at), _minute(key.use.at if hasattr(key, "use") else None)
            rows.append((*_identity(key), key.agent.name, ",".join(key.scopes), key.subject or "-", *times))
        for rest_key in RestKey.active(tenant).order_by("id"):
            may = rest_key.role + (",no-content" if rest_key.read_content is False else "")
            rows.append((*_identity(rest_key), "-", may, "-", "-", "-"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            self.stdout.write("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())

    def _revoke(self, tenant: Tenant, id_or_secret: str) -> None:
        key = _find_key(tenant, id_or_secret)
        with editing(COMMAND_LINE, tenant) as edit:
            revoke_key(edit, key)
        self.stdout.write(
            f"Key {_id_of(key)} ({key.hint}) {'is' if edit.changes else 'was already'} revoked."
        )


def _duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"0|(\d{1,6})([smhd])", text)):
        raise ArgumentTypeError("give a number and s, m, h or d, such as 90d")
    return timedelta(**{_UNITS[found[2]]: int(found[1])}) if found[1] else timedelta(0)


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        return timezone.now() + _duration(text)


def _minute(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%dT%H:%MZ}" if moment else "-"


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
