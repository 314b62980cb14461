"""Other people's programs, installed once at pinned versions into a folder that git ignores."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.services import NotInstalled

INSTALLS = Path(__file__).resolve().parents[2] / ".bench"
INSTALL_SECONDS = 1200
LEAST_NODE = 26


def from_npm(folder, *packages):
    """Installs the packages, and returns the Node that runs them."""
    node = shutil.which("npm") and shutil.which("node")
    if not node or int(subprocess.check_output([node, "-p", "parseInt(process.versions.node)"])) < LEAST_NODE:
        raise NotInstalled(f"Node.js {LEAST_NODE} with npm")
    options = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--legacy-peer-deps"]
    _once(folder, ["npm", "install", *options, "--prefix", folder, *packages])
    return Path(node).resolve()


def from_pypi(folder, *packages, python=sys.executable):
    """Installs the packages into a new venv, and returns its Python."""
    if not shutil.which(python):
        raise NotInstalled(python)
    pip = [folder / "bin/pip", "install", "--compile", *packages]
    _once(folder, [python, "-m", "venv", folder], pip)
    return folder / "bin/python"


def _once(folder, *commands):
    marker = folder / "installed"
    if not marker.exists():
        print(f"Installing {folder.name} into {INSTALLS.name}/", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        for command in commands:
            subprocess.run(command, check=True, timeout=INSTALL_SECONDS, stdout=subprocess.DEVNULL)
        marker.touch()
