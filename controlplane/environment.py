"""The data folder and the master key: what must exist before settings can load."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

MIN_MASTER_KEY_LENGTH = 32


def data_dir() -> Path:
    """Return the data folder, created so that only its owner can enter it."""
    shared = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    folder = Path(os.environ.get("COUNTERSIGN_DATA_DIR") or shared / "countersign").expanduser().resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot use {folder} as the data folder: {error.strerror}. Set COUNTERSIGN_DATA_DIR."
        ) from None
    return folder


def master_key() -> str:
    source = "COUNTERSIGN_MASTER_KEY"
    key = os.environ.get(source, "").strip()
    if not key:
        path = data_dir() / "master.key"
        if not path.exists():
            _create_key_file(path)
        source, key = str(path), path.read_text().strip()
    if len(key) < MIN_MASTER_KEY_LENGTH:
        raise ImproperlyConfigured(
            f"{source} must hold at least {MIN_MASTER_KEY_LENGTH} random characters, "
            "such as the output of `openssl rand -base64 32`."
        )
    return key


def _create_key_file(path: Path) -> None:
    # Linking a finished file means that of two first commands, both end up with the same whole key.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_urlsafe(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
