"""Countersign as in production, with PostgreSQL, Redis and the worker all on the gateway's one core."""

from contextlib import contextmanager

import psycopg

from tests.bench.countersign import COMMAND, Countersign
from tests.bench.errors import BenchError
from tests.bench.processes import output_of, running
from tests.support.services import Postgres, Redis


class CountersignOnPostgres(Countersign):
    name = "postgres"
    title = "Countersign on PostgreSQL"

    def install(self):
        programs = Postgres().programs
        Redis()
        postgres = output_of([programs / "postgres", "--version"]).split()[2]
        redis = output_of(["redis-server", "--version"]).split()[2].removeprefix("v=")
        return f"PostgreSQL {postgres} and Redis {redis}"

    @contextmanager
    def configured(self, upstream_url):
        with Postgres() as postgres, Redis() as redis:
            self.environment |= {"DATABASE_URL": postgres.new_database(), "REDIS_URL": redis.url()}
            self._require_durable_commits()
            worker = running([COMMAND, "worker"], self.folder / "worker.log", env=self.environment)
            with super().configured(upstream_url), worker:
                yield

    def connect(self):
        return psycopg.connect(self.environment["DATABASE_URL"], autocommit=True)

    def _require_durable_commits(self):
        # The servers are shared with the tests, which could do without.
        with self.connect() as database:
            for setting in ("fsync", "synchronous_commit"):
                if database.execute(f"SHOW {setting}").fetchone() != ("on",):
                    raise BenchError(f"PostgreSQL must run with {setting} on.")
