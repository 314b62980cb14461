"""An OAuth authorization server on a loopback socket, as strict as a real one.

Codes work once and need their PKCE verifier. Refresh tokens rotate, and one that is sent twice ends all.
"""

import hashlib
import json
import secrets
import threading
from base64 import b64decode, urlsafe_b64encode
from html import escape
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import httpx
from aiohttp import web

from tests.end_to_end.identity.support import IdentityProvider

CLIENT_ID, CLIENT_SECRET = "gateway client", "s3cret:of+the/client%41"
EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self._send(*self.server.get(url.path, dict(parse_qsl(url.query))))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path.endswith("/register"):
            return self._send(201, self.server.register(json.loads(body)))
        return self._send(*self.server.token(dict(parse_qsl(body)), self.headers["Authorization"]))

    def _send(self, status, body, headers=()):
        is_page = isinstance(body, str)
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body if is_page else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


class AuthorizationServer(IdentityProvider):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.token_url, self.realm = f"{self.url}/token", urlsplit(self.url).path
        self.metadata_paths = [
            f"/.well-known/oauth-authorization-server{self.realm}",
            f"{self.realm}/.well-known/openid-configuration",
        ]
        self.metadata = {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": self.token_url,
            "registration_endpoint": f"{self.url}/register",
            "jwks_uri": f"{self.url}/keys",
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
        }
        self.clients = {CLIENT_ID: CLIENT_SECRET}
        self.codes, self.access_tokens, self.refresh_tokens = {}, set(), {}
        # Each token request's form, with "basic" where the secret came in a header.
        self.requests, self.registrations = [], []
        self.expires_in, self.gives_refresh_tokens = 3600, True
        # If set, it takes a token request's form, and gives the status, body and perhaps headers.
        self.override = None
        self._lock = threading.Lock()

    def of(self, grant_type):
        return [form for form in self.requests if form["grant_type"] == grant_type]

    def expire_access_tokens(self):
        self.access_tokens.clear()

    def accepts(self, headers):
        return headers.get("Authorization", "").removeprefix("Bearer ") in self.access_tokens

    def protect(self, backend, **metadata):
        """Make a scripted backend take only this server's tokens, and say so as RFC 9728 has it."""
        document = {"resource": backend.url, "authorization_servers": [self.url], **metadata}
        challenge = f'Bearer realm="tools", resource_metadata="{backend.url}/about"'

        def intercept(call):
            if call.request.path.endswith("/about"):
                return web.json_response(document)
            if self.accepts(call.headers):
                return None
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})

        backend.intercept = intercept

    def allow(self, authorization_url):
        """Consent as a person would, and give the URL that they are sent back to."""
        with httpx.Client(trust_env=False, verify=False) as http:
            return http.get(f"{authorization_url}&decision=allow").headers["location"]

    def get(self, path, query):
        self.fetched.append(path)
        if path in self.metadata_paths:
            return 200, self.metadata
        if path.endswith("/keys"):
            return 200, self.jwks
        if not path.endswith("/authorize"):
            return 404, {}
        assert (query["response_type"], query["code_challenge_method"]) == ("code", "S256")
        if "decision" not in query:
            return 200, f'<a href="?{escape(urlencode(query))}&amp;decision=allow">Allow</a>'
        code = secrets.token_hex(8)
        self.codes[code] = query
        answer = urlencode({"code": code, "state": query["state"], "iss": self.url})
        return 302, "", {"Location": f"{query['redirect_uri']}?{answer}"}

    def register(self, wanted):
        self.registrations.append(wanted)
        name = secrets.token_hex(8)
        secret = None if wanted.get("token_endpoint_auth_method") == "none" else secrets.token_hex(16)
        self.clients[name] = secret
        return wanted | {"client_id": name} | ({"client_secret": secret} if secret else {})

    def token(self, form, authorization):
        if authorization:
            name, secret = map(unquote, b64decode(authorization.removeprefix("Basic ")).decode().split(":"))
            form |= {"client_id": name, "client_secret": secret, "basic": True}
        self.requests.append(form)
        self.answering.wait(60)
        if self.override:
            return self.override(form)
        if self.clients.get(form.get("client_id"), "unknown") != form.get("client_secret"):
            return 401, {"error": "invalid_client"}
        with self._lock:
            if form["grant_type"] in ("client_credentials", EXCHANGE):
                return 200, self._issue(form, refreshable=False)
            consent = self._spend_code(form) if "code" in form else self._spend_refresh_token(form)
            if not consent or any(consent.get(name) != form.get(name) for name in ("client_id", "resource")):
                return 400, {"error": "invalid_grant"}
            return 200, self._issue(consent, self.gives_refresh_tokens)

    def _spend_code(self, form):
        consent = self.codes.pop(form["code"], {})
        challenge = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        expected = (consent.get("code_challenge"), consent.get("redirect_uri"))
        return consent if (challenge.decode(), form["redirect_uri"]) == expected else None

    def _spend_refresh_token(self, form):
        if consent := self.refresh_tokens.pop(form["refresh_token"], None):
            return consent
        self.refresh_tokens.clear()
        self.access_tokens.clear()
        return None

    def _issue(self, asked, refreshable):
        access = self.sign(aud=asked.get("resource"), scope=asked.get("scope"))
        self.access_tokens.add(access)
        tokens = {"access_token": access, "token_type": "Bearer", "expires_in": self.expires_in}
        if refreshable:
            tokens["refresh_token"] = secrets.token_hex(16)
            self.refresh_tokens[tokens["refresh_token"]] = asked
        return tokens
