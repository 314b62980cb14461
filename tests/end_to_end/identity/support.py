"""A tenant as its operator and its workloads reach it, and an identity provider on a loopback socket."""

import itertools
import json
import secrets
import threading
import time
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from joserfc import jwk, jwt

from tests.support.server import HELLO, standard_config

GRANT = "urn:ietf:params:oauth:grant-type:"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
AUDIENCE = "countersign"

_numbers = itertools.count()


def unique(prefix):
    return f"{prefix}{next(_numbers)}"


def new_signing_key():
    return jwk.generate_key("EC", "P-256", auto_kid=True)


class Tenant:
    def __init__(self, install, server, provider, slug):
        install.apply(standard_config(provider.url, slug))
        self.server, self.slug = server, slug
        self.rest_key = install.run("key", "create", "--tenant", slug, "--role", "owner").stdout.strip()
        options = {"timeout": 60, "trust_env": False, "verify": False}
        self.rest = httpx.Client(
            base_url=f"{server.origin}/api/v1/tenants/{slug}",
            headers={"Authorization": f"Bearer {self.rest_key}"},
            **options,
        )
        self.url = f"{server.origin}/t/{slug}"
        self.http = httpx.Client(base_url=self.url, **options)

    def add(self, resource, **fields):
        reply = self.rest.post(f"/{resource}/", json=fields)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def new_agent(self, **fields):
        return self.add("agents", name=unique("agent"), **fields)["name"]

    def key(self, agent="bot", **fields):
        return self.add("agent-keys", agent=agent, **fields)

    def trust(self, idp, **fields):
        defaults = {"name": unique("idp"), "issuer": idp.url, "audience": AUDIENCE, "agents": ["bot"]}
        return self.add("issuers", **defaults | fields)["name"]

    def revoke(self, **target):
        return self.add("revocations", **target)

    def agent(self, credential):
        return self.server.agent(credential, self.slug)

    def call(self, credential, server=None):
        return self.http.post(
            f"{(server or self.server).origin}/t/{self.slug}/v1/chat/completions",
            json={"model": "m", "messages": HELLO},
            headers={"Authorization": f"Bearer {credential}"},
        )

    def statuses(self, *credentials):
        return [self.call(credential).status_code for credential in credentials]

    def exchange(self, parent, **form):
        if "actor_token" in form:
            form["actor_token_type"] = ACCESS_TOKEN
        basis = {"grant_type": f"{GRANT}token-exchange", "subject_token_type": ACCESS_TOKEN}
        return self.http.post("/v1/token", data=basis | {"subject_token": parent} | form)

    def token(self, parent, **form):
        reply = self.exchange(parent, **form)
        assert reply.status_code == 200, reply.text
        return reply.json()["access_token"]

    def trade(self, assertion, **form):
        return self.http.post(
            "/v1/token", data={"grant_type": f"{GRANT}jwt-bearer", "assertion": assertion} | form
        )

    def give_up(self, credential):
        return self.http.post("/v1/revoke", data={"token": credential})

    def claims(self, token):
        """As a backend reads them: checked against the published keys."""
        keys = jwk.KeySet.import_key_set(self.http.get("/.well-known/jwks.json").json())
        with warnings.catch_warnings(action="ignore"):  # joserfc prefers the newer name, Ed25519
            return jwt.decode(token, keys, ["EdDSA"]).claims


class _Documents(BaseHTTPRequestHandler):
    def do_GET(self):
        idp = self.server
        idp.fetched.append(self.path)
        idp.answering.wait(60)
        document = (
            idp.jwks if self.path.endswith("/keys") else {"issuer": idp.url, "jwks_uri": f"{idp.url}/keys"}
        )
        body = json.dumps(document).encode()
        self.send_response(idp.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class IdentityProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Documents)
        # A path of its own, since a later one may get the same port.
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{unique('realm')}"
        self.key, self.status, self.fetched = new_signing_key(), 200, []
        self.answering = threading.Event()
        self.answering.set()

    @property
    def jwks(self):
        return {"keys": [self.key.as_dict(private=False)] if self.key else []}

    def sign(self, key=None, alg="ES256", **claims):
        """A claim that is None is left out."""
        key, now = key or self.key, int(time.time())
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "user-5", "iat": now, "exp": now + 600}
        claims = usual | {"jti": secrets.token_hex(8)} | claims
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": alg, "kid": key.kid}, present, key, [alg])

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()
