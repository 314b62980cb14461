"""The base of the commands that work either on this machine's database or on a server."""

import os
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from controlplane.config_files.remote import Remote
from controlplane.management.base import CountersignCommand, load_settings

SERVER_VARIABLE = "COUNTERSIGN_SERVER"
KEY_VARIABLE = "COUNTERSIGN_REST_KEY"
MAX_KEY_BYTES = 1024


class RemoteCapableCommand(CountersignCommand):
    """Import nothing that needs settings before `find_server` has answered None."""

    def add_arguments(self, parser: CommandParser) -> None:
        group = parser.add_argument_group("on a server", f"The REST key comes from {KEY_VARIABLE}.")
        group.add_argument(
            "--server", metavar="URL", help=f"such as https://gw.example.com (default: {SERVER_VARIABLE})"
        )
        group.add_argument("--rest-key-file", metavar="FILE", help="a file that holds the key instead")

    def find_server(self, options: dict[str, Any]) -> Remote | None:
        """The server to call. With none, this loads the settings."""
        address, key_file = options["server"], options["rest_key_file"]
        if address is None:
            address = os.environ.get(SERVER_VARIABLE) or None
        if address is not None:
            return Remote(address, _read_key(key_file))
        if key_file is not None:
            raise CommandError(f"A REST key needs --server or {SERVER_VARIABLE}.", returncode=2)
        if os.environ.get(KEY_VARIABLE):
            self.warn(f"{KEY_VARIABLE} is set and {SERVER_VARIABLE} is not, so this uses the local database.")
        load_settings()
        return None


def _read_key(file: str | None) -> str:
    """Messages quote neither the file's name nor its text, since either could be the key."""
    if file is None:
        source, key = KEY_VARIABLE, os.environ.get(KEY_VARIABLE, "").strip()
    else:
        try:
            with Path(file).open("rb") as stream:
                source, key = "--rest-key-file", stream.read(MAX_KEY_BYTES).decode(errors="replace").strip()
        except OSError as error:
            message = f"Cannot read --rest-key-file: {error.strerror}. It takes a file's name, never the key."
            raise CommandError(message, returncode=2) from None
    if not (key and key.isascii() and key.isprintable()):
        raise CommandError(f"{source} must hold a REST key, and nothing else.", returncode=2)
    return key
