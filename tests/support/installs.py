"""Other people's programs, installed once at pinned versions into a folder that git ignores."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.services import NotInstalled

INSTALLS = Path(__file__).resolve().parents[2] / ".bench"
INSTALL_SECONDS = 1200
NODE_VERSION = "26.10.0"
# The binary behind npm's `node` package, named directly so that no install script has to run.
NODE_PACKAGE = "node-linux-" + ("arm64" if platform.machine() == "aarch64" else "x64")


def from_npm(folder, *packages):
    """Installs the packages beside a Node of their own, and returns that program."""
    if not shutil.which("npm"):
        raise NotInstalled("npm")
    options = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--legacy-peer-deps"]
    _once(
        folder, ["npm", "install", *options, "--prefix", folder, f"{NODE_PACKAGE}@{NODE_VERSION}", *packages]
    )
    return folder / "node_modules" / NODE_PACKAGE / "bin/node"


def from_pypi(folder, *packages):
    """Installs the packages into a new venv, and returns its Python."""
    pip = [folder / "bin/pip", "install", "--compile", *packages]
    _once(folder, [sys.executable, "-m", "venv", folder], pip)
    return folder / "bin/python"


def _once(folder, *commands):
    marker = folder / "installed"
    if not marker.exists():
        print(f"Installing {folder.name} into {INSTALLS.name}/", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        for command in commands:
            subprocess.run(command, check=True, timeout=INSTALL_SECONDS, stdout=subprocess.DEVNULL)
        marker.touch()
