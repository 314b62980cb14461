"""Checks the settings, the data folder and the master key."""

import os
import shlex
import stat
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.db import connection

from controlplane import environment
from controlplane.doctor.results import Result, Status


def check_installation() -> Iterator[Result]:
    yield from _check_settings()
    folder = environment.data_dir()
    if os.access(folder, os.W_OK):
        # The files inside are private in themselves, so a folder that others can only list is no failure.
        yield _check_private("data folder", folder, 0o700, tolerating=0o055)
    else:
        yield Result(Status.FAIL, "data folder", f"{folder} is not writable. Set COUNTERSIGN_DATA_DIR.")
    if os.environ.get("COUNTERSIGN_MASTER_KEY", "").strip():
        yield Result(Status.OK, "master key", "from COUNTERSIGN_MASTER_KEY")
    else:
        yield _check_private("master key", folder / "master.key", 0o600)
    if not settings.DATABASE_URL and (database := Path(connection.settings_dict["NAME"])).exists():
        yield _check_private("database file", database, 0o600)


def _check_settings() -> Iterator[Result]:
    """Settings that cannot be read stop every command, so only doubtful ones are left to find."""
    doubts = []
    public = urlsplit(settings.COUNTERSIGN_PUBLIC_URL)
    if public.scheme == "http" and public.hostname not in ("localhost", "127.0.0.1", "::1"):
        doubts.append(
            "COUNTERSIGN_PUBLIC_URL is plain http, so keys cross the network unencrypted. Use https."
        )
    if any(network.prefixlen == 0 for network in settings.COUNTERSIGN_PRIVATE_NETWORKS):
        doubts.append(
            "COUNTERSIGN_PRIVATE_NETWORKS lets tenants reach every address. List only the networks they need."
        )
    for doubt in doubts:
        yield Result(Status.WARN, "settings", doubt)
    if not doubts:
        networks = ", ".join(map(str, settings.COUNTERSIGN_PRIVATE_NETWORKS)) or "none"
        yield Result(
            Status.OK, "settings", f"public URL: {public.geturl() or 'none'}; private networks: {networks}"
        )


def _check_private(subject: str, path: Path, mode: int, *, tolerating: int = 0) -> Result:
    if exposed := path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        status = Status.FAIL if exposed & ~tolerating else Status.WARN
        return Result(
            status, subject, f"Other users have access. Run: chmod {mode:o} {shlex.quote(str(path))}"
        )
    return Result(Status.OK, subject, f"{path}, private to its owner")
