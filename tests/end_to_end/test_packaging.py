"""An installed Countersign does the main job outside the checkout, pages and styles included."""

import subprocess
import sys

import pytest

from tests.end_to_end.test_serving import take_the_demo
from tests.support.server import Install

pytestmark = pytest.mark.packaging


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo(pytestconfig, tmp_path, source):
    checkout = pytestconfig.rootpath
    if source == "wheel":
        # By way of the source distribution, so that it is checked too.
        run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=checkout)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+file://{checkout}"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv/bin"
    run(
        programs / "pip", "install", "--constraint", checkout / "requirements/base.txt", package, cwd=tmp_path
    )
    with Install(tmp_path, programs, COUNTERSIGN_PRIVATE_NETWORKS="") as install:
        take_the_demo(install)
