import os

import pytest


def skip_missing(what):
    """Skip for want of a program. CI installs them all, so there it is a failure."""
    if os.environ.get("TESTS_ALLOW_NO_SKIP"):
        pytest.fail(f"{what} is not installed, and this run allows no skip.")
    pytest.skip(f"{what} is not installed")
