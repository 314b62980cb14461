"""Steers a fuzzer's cases past 404 and 400, keeps its key alive, and keeps it on loopback."""

import itertools
import json
import random
import re
from collections import Counter
from copy import deepcopy
from urllib.parse import quote

import httpx

from controlplane.api.examples import BODIES

PREFIX = "/api/v1/tenants/{tenant}/"
COLLEAGUE = "colleague@example.com"
EDGES = [
    *("", " ", "\0", "a\0b", "\ud800", "é\u202e\U0001f600", "a\nb", "%", "*", "x" * 300, "9" * 30, "NaN"),
    *(0, -1, 2**31, 2**63, -(2**63) - 1, 10**400, 1e308, 1e-320, 0.5, "1e999999999", True, None),
    *(
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59-23:59",
        "0001-01-01T00:00:00Z",
        "2030-02-30T00:00:00Z",
    ),
    *("9999-12-31T23:59:59.999999Z", "0001-01-01", "9999-12-31"),
    *([], [None], ["\0"], [[]], {}, {"\0": "a"}, {"a": "\0"}, {"a": 10**400}),
]
# Fields that must name something which the tenant has.
REFERENCES = {
    "agent": "helpdesk",
    "agents": ["helpdesk"],
    "backend": "provider",
    "backends": ["shop"],
    "member": COLLEAGUE,
    "approvers": [COLLEAGUE],
}


def confined(value, sink, field=""):
    """With everything that could be an address turned into a path on our own server."""
    if isinstance(value, dict):
        return {name: confined(item, sink, str(name)) for name, item in value.items()}
    if isinstance(value, list):
        return [confined(item, sink, field) for item in value]
    if isinstance(value, str) and value and ("://" in value or re.search("(url|uri|issuer)$", field)):
        return value if value.startswith(f"{sink}/") else f"{sink}/{value.replace('://', '/')}"
    return value


class Steering:
    def __init__(self, url, key, sink):
        headers = {"Authorization": f"Bearer {key}"}
        self.rest = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)
        self.slug, self.sink = url.split("/")[-2], sink
        self.random, self.numbers = random.Random(5), itertools.count()
        self.calls, self.succeeded, self.originals, self.newest = Counter(), set(), {}, {}

    def steer(self, case):
        operation = case.operation.definition.raw["operationId"]
        turn = self.calls[operation]
        self.calls[operation] += 1
        # Plain requests come first, until one succeeds. One case in four stays as it was generated.
        way = self.random.choice(["generated", "named", "mixed", "edge"])
        if operation not in self.succeeded and turn < 8:
            way = "plain"
        case.path_parameters = {**(case.path_parameters or {}), "tenant": self.slug}
        if way != "generated" or case.method == "DELETE":
            self.address(case, turn)
        if way != "generated":
            case.headers = {name: v for name, v in (case.headers or {}).items() if not name.startswith("If-")}
            case.query = {name: v for name, v in (case.query or {}).items() if name != "cursor"}
            if way == "plain":
                case.query = {}
            if example := self.example(operation):
                case.body, case.media_type = self.body(way, case.body, example), "application/json"
        case.body = confined(case.body, self.sink)

    def address(self, case, turn=0):
        """Name a real object. Only one that was made for the purpose is deleted."""
        if not (match := re.match(r"([\w-]+)/{(\w+)}/", case.path.removeprefix(PREFIX))):
            return
        resource, field = match.groups()
        creation = self.example(f"{resource.replace('-', '_')}_create")
        if creation and case.method in ("DELETE", "PATCH") and case.path.endswith("}/"):
            rows = [
                self.rest.post(f"{resource}/", json=confined(creation, self.sink)).raise_for_status().json()
            ]
            self.note_made(resource, rows[0])
        else:
            if not self.originals.get(resource):
                rows = self.rest.get(f"{resource}/?limit=200").json()["results"][::-1]
                self.originals[resource] = [
                    row for row in rows if str(row[field]) != self.newest.get(resource)
                ]
            if creation and not self.originals[resource]:
                made = self.rest.post(f"{resource}/", json=confined(creation, self.sink))
                self.originals[resource] = [made.json()] if made.is_success else []
            rows = self.originals[resource] or [{field: 0}]
        case.path_parameters[field] = quote(str(rows[turn % len(rows)][field]), safe="")

    def note_made(self, resource, row):
        """Keep only the newest, since a tenant has room for few of some things."""
        address = quote(str(next(row[field] for field in ("id", "name", "email") if field in row)), safe="")
        if self.newest.get(resource, address) != address:
            self.rest.delete(f"{resource}/{self.newest[resource]}/")
        self.newest[resource] = address

    def note_answer(self, operation, path, status, content):
        if status == 404 and operation not in self.succeeded:
            # What was listed may have gone since, as keys do when their agent is revoked.
            self.originals.clear()
        if status < 300:
            self.succeeded.add(operation)
            if operation == f"{path.removeprefix(PREFIX)[:-1].replace('-', '_')}_create":
                self.note_made(path.removeprefix(PREFIX)[:-1], json.loads(content))

    def example(self, operation):
        """The schema's, with a name that is still free."""
        body = deepcopy(BODIES.get(operation))
        if body and "file" in body:
            body["file"] = body["file"].replace("acme", self.slug)
        for field in ("name", "email"):
            if body and field in body and operation.endswith("_create"):
                body[field] = f"n{next(self.numbers)}-{body[field]}"
        return body

    def body(self, way, generated, example):
        if way == "plain" or not (isinstance(generated, dict) and generated):
            return example
        field = self.random.choice(sorted(generated, key=str))
        if way == "named":
            unique = {name: example[name] for name in ("name", "email", "file") if name in example}
            return _referring(generated) | unique | ({"prune": False} if "file" in example else {})
        return example | {field: generated[field] if way == "mixed" else self.random.choice(EDGES)}


def _referring(value):
    if isinstance(value, dict):
        return {name: REFERENCES.get(name) or _referring(item) for name, item in value.items()}
    return list(map(_referring, value)) if isinstance(value, list) else value
