"""`apply` and `export` against a server, with a REST key. This needs no settings."""

import codecs
import ipaddress
import json
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import httpx
import msgspec
from django.core.management.base import CommandError

from controlplane.config_files.report import Applied, Exported, Mistaken, placed
from tenants.config_file import yaml_tree
from tenants.config_file.findings import InvalidConfig, printable

_TIMEOUT = httpx.Timeout(600, connect=10)


class _Problem(msgspec.Struct):
    code: str
    message: str
    fields: dict[str, list[str]]


class _Refusal(msgspec.Struct):
    error: _Problem


class Remote:
    def __init__(self, address: str, key: str) -> None:
        self._url, self._key = _checked(address), key

    def apply(self, source: bytes, environment: Mapping[str, str], *, prune: bool, dry_run: bool) -> Applied:
        try:
            root = yaml_tree.parse(source)
        except InvalidConfig as error:
            raise Mistaken(placed(error.mistakes)) from None
        variables = {name: environment[name] for name in _variables_named(root) if name in environment}
        if any(value.strip() == self._key for value in variables.values()):
            raise CommandError("The file names a variable that holds the REST key. Nothing was changed.")
        is_utf16 = source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = source.decode("utf-16" if is_utf16 else "utf-8")
        body = {"file": text, "variables": variables, "prune": prune, "dry_run": dry_run}
        # To the key's own tenant, so that a wrong name in the file is a mistake with a line like any other.
        return self._ask(Applied, "-/config/apply/", body, not_found="This server is too old for it.")

    def export(self, tenant: str) -> Exported:
        not_found = f'Either this key is not of the tenant "{tenant}", or this server is too old for it.'
        return self._ask(Exported, f"{quote(tenant, safe='')}/config/", None, not_found=not_found)

    def _ask[Answer: (Applied, Exported)](
        self, wanted: type[Answer], path: str, body: Any, *, not_found: str
    ) -> Answer:
        try:
            response = httpx.request(
                "POST" if body else "GET",
                f"{self._url}/api/v1/tenants/{path}",
                content=body and json.dumps(body, ensure_ascii=False).encode(),
                headers={"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
                timeout=_TIMEOUT,
                # Or HTTP_PROXY would carry plain text off this machine after all.
                trust_env=self._url.startswith("https:"),
            )
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise CommandError(f"Cannot reach {self._url}: {error}.") from None
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise CommandError(f"{self._url} gave no answer: {cause}.{_doubt(body)}") from None
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=wanted)
            problem = msgspec.json.decode(response.content, type=_Refusal).error
        except msgspec.DecodeError:
            raise CommandError(self._explain_foreign(response, body)) from None
        if problem.code == "invalid_config":
            raise Mistaken(problem.fields.get("file", []))
        raise CommandError(not_found if response.status_code == 404 else printable(problem.message))

    def _explain_foreign(self, response: httpx.Response, body: Any) -> str:
        said = f"{self._url} answered {response.status_code}"
        if response.has_redirect_location:
            place = printable(response.headers["Location"][:200])
            return f"{said}, a redirect to {place}. Keys follow no redirect, so give the final address."
        if response.status_code == 413:
            return f"{said}. A proxy in front of the server takes no body of this size."
        if response.is_server_error:
            return f"{said}, as a proxy does when the server is down or slow.{_doubt(body)}"
        return f"{said}, and not as Countersign does. Give the address at which the dashboard starts."


def _doubt(body: Any) -> str:
    may_have_run = body and not body["dry_run"]
    return " The file was applied whole or not at all. It is safe to apply it again." if may_have_run else ""


def _checked(address: str) -> str:
    try:
        url = httpx.URL(address.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    is_whole = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16
    if not is_whole or url.userinfo or url.query or url.fragment or url.path.strip("/"):
        raise CommandError(
            "Give the server as a scheme and a host with no path, such as https://gw.example.com.",
            returncode=2,
        )
    if url.scheme == "http" and not _is_loopback(url.host):
        raise CommandError(
            f"Plain http would show your keys to the network on the way to {url.host}. Use https.",
            returncode=2,
        )
    return f"{url.scheme}://{url.netloc.decode()}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _variables_named(root: yaml_tree.Node) -> Iterator[str]:
    """Those in a key such as `api_key_env`. The file alone decides which are sent, never the server."""
    for name, section in _pairs(root):
        if isinstance(section.value, list) and not name.startswith("x-"):
            for entry in section.value:
                for key, node in _pairs(entry):
                    if key.endswith("_env") and isinstance(node.value, str):
                        yield node.value.strip()


def _pairs(node: yaml_tree.Node) -> list[tuple[str, yaml_tree.Node]]:
    return [(key, value) for key, (_, value) in node.value.items()] if isinstance(node.value, dict) else []
