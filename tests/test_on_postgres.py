import os
import subprocess
import sys


def test_the_database_tests_pass_on_postgresql_too(postgres, pytestconfig):
    """Django takes one database engine per process, so they run again in another."""
    run = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-m",
            "database and not slow",
            "--reuse-db",
            "-p",
            "no:cacheprovider",
        ],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"TEST_DATABASE_URL": postgres.new_database()},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
