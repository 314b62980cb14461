"""What a new backend's form can start from."""

from controlplane.dashboard.editors import Start
from controlplane.setup.presets import PRESETS, Preset
from tenants.models import BackendKind


def _provider(preset: Preset) -> Start:
    values = {"name": preset.name, "kind": preset.kind, "url": preset.url}
    if preset.is_local:
        note = f"Start it with {preset.start_hint.strip('`')}. An operator must allow its private address."
    else:
        note = "" if preset.url else f"Give your own URL, which usually ends in {preset.path or '/v1'}."
    return Start(preset.title, values, note)


TEMPLATES = {
    "Providers": {name: _provider(preset) for name, preset in PRESETS.items()},
    "Tools": {
        "mcp": Start("MCP server with a key", {"kind": BackendKind.MCP}),
        "mcp-consent": Start(
            "MCP server with sign-in",
            {"kind": BackendKind.MCP, "auth_kind": "consent"},
            "Most servers need only a name and a URL. After adding it, connect an account.",
        ),
        "jsonrpc": Start("JSON-RPC server", {"kind": BackendKind.JSONRPC}),
        "authzen": Start(
            "AuthZEN decision point", {"kind": BackendKind.AUTHZEN}, "A policy of kind authzen then asks it."
        ),
    },
}
