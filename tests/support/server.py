"""A real Countersign install, driven through its command line and its sockets."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import psycopg

from gateway.receipts.verify import load_keys, verify
from tests.support.processes import eventually, free_port, stop
from tests.support.provider import PROVIDER_KEY

PROGRAMS = Path(sys.executable).parent
PRICE = {"input": 2, "cached_input": 0.5, "cache_write": 2.5, "output": 10}
HELLO = [{"role": "user", "content": "Hello"}]


def standard_config(provider_url, tenant="acme"):
    return {
        "tenant": tenant,
        "backends": [
            {"name": "provider", "kind": "openai", "url": provider_url, "api_key_env": "PROVIDER_KEY"}
        ],
        "models": [{"name": "m", "targets": [{"backend": "provider"}], "price": PRICE}],
        "agents": [{"name": "bot"}, {"name": "other-bot"}],
    }


class Install:
    """A data folder, its settings and its processes. Use as a context manager, which stops them."""

    def __init__(self, folder, programs=PROGRAMS, **environment):
        self.folder, self.programs = Path(folder), programs
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "COUNTERSIGN_DATA_DIR": str(self.folder / "data"),
            "COUNTERSIGN_PRIVATE_NETWORKS": "127.0.0.1/32",
            "PROVIDER_KEY": PROVIDER_KEY,
            **environment,
        }
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            stop(process)

    def run(self, *arguments, check=True):
        done = subprocess.run(
            [self.programs / "countersign", *map(str, arguments)],
            env=self.environment,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def apply(self, config, *options):
        (self.folder / "config.yaml").write_text(json.dumps(config))
        return self.run("apply", "config.yaml", *options)

    def furnish(self, origin, sessions, mark=""):
        """Returns what tests/support/furnish_install.py prints."""
        return json.loads(
            subprocess.check_output(
                [sys.executable, "-m", "tests.support.furnish_install", origin, str(sessions), mark],
                env=self.environment | {"DJANGO_SETTINGS_MODULE": "controlplane.settings"},
                cwd=Path(__file__).parents[2],
            )
        )

    def agent_key(self, *options, tenant="acme", agent="bot"):
        return self.run("key", "create", "--tenant", tenant, "--agent", agent, *options).stdout.strip()

    def start(self, program, *arguments):
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self.programs / program, *map(str, arguments)],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        self.processes.append(process)
        return process

    def serve(self, *options, port=None):
        port = port or free_port()
        return Server(self.start("countersign", "serve", "--port", port, *options), port)

    def serve_on_daphne(self):
        port = free_port()
        return Server(self.start("countersign", "runserver", "--noreload", port), port)

    def connect(self):
        """A connection to the database, as its operator has."""
        if url := self.environment.get("DATABASE_URL"):
            return psycopg.connect(url, autocommit=True)
        return sqlite3.connect(self.folder / "data/countersign.sqlite3", isolation_level=None, timeout=30)

    def sql(self, statement):
        with closing(self.connect()) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None


class Server:
    def __init__(self, process, port):
        self.process, self.port = process, port
        self.origin = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.origin, timeout=60, trust_env=False)
        eventually(self._is_ready, 90)

    @property
    def log(self):
        return self.process.log.read_text()

    def agent(self, key, tenant="acme"):
        return Agent(f"{self.origin}/t/{tenant}", key)

    def stop(self):
        stop(self.process)

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False


class Agent:
    def __init__(self, base_url, key):
        self.base_url, self.key = base_url, key
        self.http = httpx.Client(
            base_url=base_url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=60,
            trust_env=False,
            verify=False,
        )

    def chat(self, *, session=None, headers=(), **fields):
        """Make a call, and read all of its reply."""
        return self.http.send(self._chat_request(session, headers, fields))

    def open_stream(self, *, session=None, headers=(), **fields):
        return closing(
            self.http.send(self._chat_request(session, headers, fields | {"stream": True}), stream=True)
        )

    def close(self, session):
        return self.http.post(f"/v1/sessions/{session}/close")

    def keys(self):
        return self.http.get("/.well-known/receipt-keys.json").raise_for_status().content

    def evidence(self, session):
        """Close a session, given by name, id or one of its replies, and verify its bundle."""
        name = session if isinstance(session, str) else session.headers["x-countersign-session-id"]
        self.close(name).raise_for_status()
        return Evidence(self.http.get(f"/v1/sessions/{name}/bundle").raise_for_status().content, self.keys())

    def _chat_request(self, session, headers, fields):
        headers = [*dict(headers).items(), *([("X-Countersign-Session", session)] if session else [])]
        body = {"model": "m", "messages": HELLO, **fields}
        return self.http.build_request("POST", "/v1/chat/completions", json=body, headers=headers)


class Evidence:
    def __init__(self, bundle, keys):
        self.raw, self.keys = bundle, keys
        self.receipt = verify(bundle, load_keys(keys)).receipt
        self.bundle = json.loads(bundle)
        self.events = [json.loads(text) for text in self.bundle["events"]]

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]

    @property
    def finished(self):
        (event,) = self.of_type("call.finished")
        return event

    def content(self, digest):
        return json.loads(self.bundle["content"][digest]["text"])

    def messages(self, started):
        """A call's whole message list, by following its prefixes."""
        own = [self.content(digest) for digest in started["content"]["messages"]]
        if not (prefix := started.get("prefix")):
            history = started["content"].get("history")
            return (self.content(history) if history else []) + own
        start = prefix.get("start", 0)
        return own[:start] + self.messages(self.events[prefix["seq"]])[start : prefix["count"]] + own[start:]
