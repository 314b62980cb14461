"""Backends: the providers and tool servers that a tenant's calls go to."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.core.exceptions import ValidationError

from tenants import validators
from tenants.actions.editing import Edit, suggestion, validate
from tenants.models import SERVED_MODEL_KINDS, TOOL_KINDS, Backend, BackendKind, Policy
from tenants.policies.kinds import spec_fields
from tenants.policies.reading import InvalidSpec, Mistake, read_written
from tenants.policies.shapes import fields_of
from tenants.tool_auth import Auth
from tenants.tool_settings import ToolSettings

SETTINGS = tuple(fields_of(ToolSettings))


def read_settings(kind: str, fields: Mapping[str, Any], *, beside: Sequence[str] = ()) -> ToolSettings:
    """As a person wrote them. Raises InvalidSpec. `beside` are the other fields that they may have meant."""
    given = [name for name in SETTINGS if fields.get(name) is not None]
    if given and kind in BackendKind.values and kind not in TOOL_KINDS:
        message = f"Only a backend of kind {' or '.join(TOOL_KINDS)} takes this."
        raise InvalidSpec([Mistake((name,), message) for name in given])
    return read_written(ToolSettings, fields, beside=beside)


def save_backend(
    edit: Edit,
    *,
    name: str,
    kind: str,
    url: str,
    api_key: str | None = None,
    api_key_env: str | None = None,
    settings: ToolSettings | None = None,
) -> Backend:
    """Create or replace the backend of this name. None keeps what is stored, and "" removes the key."""
    backend = Backend.active(edit.tenant).filter(name=name).first()
    before = backend.describe() if backend else None
    if backend is None:
        backend = Backend(tenant=edit.tenant, name=name)
    if kind not in BackendKind.values:
        raise ValidationError({"kind": f'There is no kind "{kind}". {suggestion(kind, BackendKind.values)}'})
    old_url, old_auth = backend.url, backend.tool_settings().auth
    backend.kind, backend.url = kind, url.strip()
    if kind not in TOOL_KINDS:
        backend.settings = {}
    elif settings is not None:
        backend.settings = spec_fields(settings)
    auth = backend.tool_settings().auth
    if not auth.takes_key:
        if api_key or api_key_env:
            raise ValidationError({"api_key": _takes_no_key(auth)})
        api_key = api_key_env = ""
    secret_changed = api_key is not None and _replace_key(backend, api_key.strip())
    if api_key_env is not None or secret_changed:
        backend.api_key_env = api_key_env or ""
    validate(backend)
    has_moved = validators.origin(old_url) != validators.origin(backend.url)
    if has_moved or old_auth.key_goes_to != auth.key_goes_to:
        # Otherwise anyone who may edit a backend could have its key sent to a server of their own:
        # the stored key at once, or the variable's after the next `export` and `apply`.
        if api_key is None and backend.has_api_key:
            cause = "The URL now names" if has_moved else "With this auth, the key would go to"
            raise ValidationError({"api_key": f"{cause} another server. Enter the key again."})
        backend.api_key_env = api_key_env or ""
    _check_client_secret(backend, auth)
    if before and (old_url, old_auth) != (backend.url, auth):
        backend.auth_version += 1
    if before and before["kind"] != kind:
        if kind not in SERVED_MODEL_KINDS:
            _refuse_if_routed(backend, "kind")
        if kind not in TOOL_KINDS:
            _refuse_if_granted(backend, "kind")
        _refuse_if_asked(backend, "kind")
    backend.save()
    edit.saved(backend, before, secret_changed=secret_changed)
    return backend


def change_consent(edit: Edit, backend: Backend, *, was_connected: bool, is_connected: bool) -> None:
    """Log it, and make every worker let go of the tokens that it holds for the backend."""
    backend.auth_version += 1
    backend.save(update_fields=["auth_version"])
    before, after = ({"name": backend.name} if each else None for each in (was_connected, is_connected))
    edit.record("backend consent", backend.name, before, after, secret_changed=is_connected)


def retire_backend(edit: Edit, backend: Backend) -> None:
    _refuse_if_routed(backend, "name")
    _refuse_if_granted(backend, "name")
    _refuse_if_asked(backend, "name")
    edit.remove(backend)
    Backend.of(edit.tenant).filter(pk=backend.pk).update(sealed_api_key=None)


def find_backend(edit: Edit, name: str, field: str) -> Backend:
    """The active backend of this name, or a ValidationError on `field` that suggests another."""
    backends = Backend.active(edit.tenant)
    if backend := backends.filter(name=name).first():
        return backend
    hint = suggestion(name, backends.values_list("name", flat=True))
    raise ValidationError({field: f'There is no backend "{name}". {hint}'})


def _replace_key(backend: Backend, api_key: str) -> bool:
    if api_key == backend.api_key():
        return False
    if api_key:
        try:
            validators.validate_credential(api_key)
        except ValidationError as error:
            raise ValidationError({"api_key": error.messages}) from None
    backend.set_api_key(api_key)
    return True


def _takes_no_key(auth: Auth) -> str:
    if auth.kind in ("consent", "exchange"):
        return "With this auth the key is a client's secret, so set client_id too."
    return f"Auth of kind {auth.kind} takes no key."


def _check_client_secret(backend: Backend, auth: Auth) -> None:
    if auth.kind == "client_credentials" and not backend.has_api_key:
        raise ValidationError({"api_key": "Give the client's secret as the key."})
    if auth.client_id and backend.has_api_key and not (auth.issuer or auth.token_url):
        # Left to discovery, the backend would choose who gets the secret.
        raise ValidationError({"auth": "Set issuer or token_url, to say which server the secret is for."})


def _refuse_if_routed(backend: Backend, field: str) -> None:
    if target := backend.targets.filter(route__retired_at=None).first():
        raise ValidationError(
            {field: f'The model "{target.route}" uses "{backend}". Change that model first.'}
        )


def _refuse_if_granted(backend: Backend, field: str) -> None:
    if agent := backend.agents.filter(retired_at=None).first():
        raise ValidationError(
            {field: f'The agent "{agent}" is granted "{backend}". Change that agent first.'}
        )


def _refuse_if_asked(backend: Backend, field: str) -> None:
    # Compared here, since SQLite's JSON lookups take a name such as 123 for a number.
    for policy in Policy.active(backend.tenant_id).filter(kind="authzen"):
        if policy.spec["backend"] == backend.name:
            raise ValidationError(
                {field: f'The policy "{policy}" asks "{backend}". Change that policy first.'}
            )
