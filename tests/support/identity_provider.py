"""An OpenID Connect provider on loopback, which signs in whoever `claims` describes."""

import hashlib
import json
import secrets
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT_ID, CLIENT_SECRET = "countersign", "client-secret"


class IdentityProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.key = ECKey.generate_key("P-256")
        self.claims, self.userinfo, self.requests = {}, {}, {}

    def variables(self, prefix="COUNTERSIGN_OIDC_", **more):
        values = {"ISSUER": self.issuer, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET} | more
        return {prefix + name: value for name, value in values.items()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, provider = urlsplit(self.path), self.server
        if url.path == "/authorize":
            query, code = dict(parse_qsl(url.query)), secrets.token_hex()
            provider.requests[code] = query
            back = urlencode({"code": code, "state": query["state"]})
            self.answer({}, 302, Location=f"{query['redirect_uri']}?{back}")
        elif url.path == "/userinfo":
            self.answer({"sub": "1"} | provider.userinfo)
        elif url.path == "/.well-known/openid-configuration":
            paths = {"authorization_endpoint": "authorize", "token_endpoint": "token"}
            paths |= {"userinfo_endpoint": "userinfo", "jwks_uri": "keys"}
            self.answer({"issuer": provider.issuer} | {k: f"{provider.issuer}/{v}" for k, v in paths.items()})
        else:
            self.answer({}, 404)

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        asked = provider.requests.pop(form["code"], {})
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        sent = (urlsafe_b64encode(digest).rstrip(b"=").decode(), form["redirect_uri"], form["client_secret"])
        if sent != (asked.get("code_challenge"), asked.get("redirect_uri"), CLIENT_SECRET):
            self.answer({"error": "invalid_grant"}, 400)
            return
        claims = {"iss": provider.issuer, "aud": CLIENT_ID, "sub": "1", "exp": int(time.time()) + 600}
        token = jwt.encode({"alg": "ES256"}, claims | provider.claims, provider.key)
        self.answer({"access_token": "access", "token_type": "Bearer", "id_token": token})

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@contextmanager
def identity_provider():
    with IdentityProvider() as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
