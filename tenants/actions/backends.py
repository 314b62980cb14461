"""Backends: the providers and tool servers that a tenant's calls go to."""

from urllib.parse import urlsplit

from django.core.exceptions import ValidationError

from tenants import validators
from tenants.actions.editing import Edit, suggestion, validate
from tenants.models import SERVED_MODEL_KINDS, TOOL_KINDS, Backend, BackendKind, Policy


def save_backend(
    edit: Edit, *, name: str, kind: str, url: str, api_key: str | None = None, api_key_env: str | None = None
) -> Backend:
    """Create or replace the backend of this name. `api_key`: None keeps the stored key, and "" removes it."""
    backend = Backend.active(edit.tenant).filter(name=name).first()
    before = backend.describe() if backend else None
    if backend is None:
        backend = Backend(tenant=edit.tenant, name=name)
    if kind not in BackendKind.values:
        raise ValidationError({"kind": f'There is no kind "{kind}". {suggestion(kind, BackendKind.values)}'})
    old_url = backend.url
    backend.kind, backend.url = kind, url.strip()
    secret_changed = api_key is not None and _replace_key(backend, api_key.strip())
    if api_key_env is not None or secret_changed:
        backend.api_key_env = api_key_env or ""
    validate(backend)
    if _origin(old_url) != _origin(backend.url):
        # Otherwise anyone who may edit a backend could have its key sent to a server of their own:
        # the stored key at once, or the variable's after the next `export` and `apply`.
        if api_key is None and backend.has_api_key:
            raise ValidationError({"api_key": "The URL now names another server. Enter the key again."})
        backend.api_key_env = api_key_env or ""
    if before and before["kind"] != kind:
        if kind not in SERVED_MODEL_KINDS:
            _refuse_if_routed(backend, "kind")
        if kind not in TOOL_KINDS:
            _refuse_if_granted(backend, "kind")
        _refuse_if_asked(backend, "kind")
    backend.save()
    edit.saved(backend, before, secret_changed=secret_changed)
    return backend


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


def _origin(url: str) -> tuple[str, str, int]:
    return urlsplit(url).scheme, *validators.host_and_port(url)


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
