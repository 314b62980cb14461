"""Throwaway PostgreSQL and Redis servers on loopback, from the installed binaries."""

import glob
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import redis

from tests.support.processes import eventually, free_port, stop


class NotInstalled(Exception):
    pass


class Service:
    """Use as a context manager. `prefix` goes before the server's command, such as taskset's."""

    stop_signal = signal.SIGTERM
    run_as = {}

    def __init__(self, prefix=()):
        self.prefix = list(prefix)
        self.port = free_port()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="countersign-service-"))
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        self.process = subprocess.Popen(
            [*self.prefix, *self.command()],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            **self.run_as,
        )
        eventually(self.answers)

    def stop(self):
        stop(self.process, self.stop_signal)


class Postgres(Service):
    stop_signal = signal.SIGINT

    def __init__(self, prefix=()):
        super().__init__(prefix)
        # Debian keeps the server's programs off the PATH.
        path = os.pathsep.join([os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"))])
        if not (initdb := shutil.which("initdb", path=path)):
            raise NotInstalled("PostgreSQL")
        self.programs = Path(initdb).resolve().parent
        self.numbers = itertools.count()
        # PostgreSQL will not run as root.
        self.run_as = {"user": "nobody"} if os.geteuid() == 0 else {}

    def url(self, database="postgres"):
        return f"postgresql://countersign@127.0.0.1:{self.port}/{database}"

    def new_database(self, like="template1"):
        """Create a database and return its URL. It is empty, or a copy of the one whose URL is `like`."""
        name = f"countersign_{next(self.numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return self.url(name)

    def prepare(self):
        if self.run_as:
            shutil.chown(self.folder, self.run_as["user"])
        options = ["--auth=trust", "--username=countersign", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [self.programs / "initdb", *options, "data"],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **self.run_as,
        )

    def command(self):
        return [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(Service):
    def __init__(self, prefix=()):
        super().__init__(prefix)
        if not shutil.which("redis-server"):
            raise NotInstalled("Redis")

    def url(self, database=0):
        return f"redis://127.0.0.1:{self.port}/{database}"

    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def answers(self):
        try:
            with redis.Redis(host="127.0.0.1", port=self.port, retry=None) as client:
                return client.ping()
        except redis.ConnectionError:
            return False
