"""Settings for tests that run Django in the test process. They never touch the developer's own data."""

import atexit
import os
import shutil
import tempfile

_data_dir = tempfile.mkdtemp(prefix="countersign-test-")
atexit.register(shutil.rmtree, _data_dir, ignore_errors=True)
for _name in [*(name for name in os.environ if name.startswith("COUNTERSIGN_")), "REDIS_URL"]:
    os.environ.pop(_name, None)
os.environ["COUNTERSIGN_DATA_DIR"] = _data_dir
# tests/test_on_postgres.py sets this to run the database tests again on a throwaway server.
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL", "")

from controlplane.settings import *  # noqa: E402, F403
from controlplane.settings import DATABASE_URL, DATABASES  # noqa: E402

if not DATABASE_URL:
    # A file, because the journal's threads each open a connection of their own.
    DATABASES["default"]["TEST"] = {"NAME": f"{_data_dir}/test.sqlite3"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
