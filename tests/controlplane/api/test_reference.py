"""The OpenAPI document, and the pages that are drawn from it."""

import html
import json
import re
import shlex

import yaml
from drf_spectacular.drainage import GENERATOR_STATS, reset_generator_stats
from drf_spectacular.generators import SchemaGenerator

from controlplane.api.document import build_document, document
from controlplane.api.examples import BODIES
from controlplane.api.reference.operations import resources


def test_the_generator_never_has_to_guess():
    reset_generator_stats()
    built = build_document()
    assert not GENERATOR_STATS, "drf-spectacular's warnings are on stderr"
    assert all(tag["description"] for tag in built["tags"])


def test_the_document_is_built_once_and_served_as_json_or_yaml(client, monkeypatch):
    served = client.get("/api/v1/schema/").json()
    monkeypatch.delattr(SchemaGenerator, "get_schema")
    as_yaml = client.get("/api/v1/schema/", headers={"Accept": "application/vnd.oai.openapi"})
    assert yaml.load(as_yaml.content, yaml.CSafeLoader) == served
    agent = served["paths"]["/api/v1/tenants/{tenant}/agents/{name}/"]
    assert "304" in agent["get"]["responses"]
    assert "412" in agent["patch"]["responses"]
    assert "ETag" in agent["patch"]["responses"]["200"]["headers"]


def test_the_pages_show_every_operation_and_their_examples_work(client, rest):
    overview, examples = client.get("/api/v1/docs/").text, {}
    for name in resources():
        assert f'href="?resource={name}"' in overview
        page = client.get("/api/v1/docs/", {"resource": name}).text
        for operation, command in re.findall(r'<section id="(\w+)".*?<pre><code>(.*?)</code>', page, re.S):
            examples[operation] = shlex.split(html.unescape(command).replace("\\\n", ""))
    assert examples.keys() == {
        operation["operationId"] for path in document()["paths"].values() for operation in path.values()
    }
    made = {}
    for operation in BODIES:
        words = examples[operation]
        url = next(word for word in words if word.startswith("http"))
        resource = url.split("/")[7]
        url = re.sub("NAME|ID|EMAIL", lambda match: str(made[resource][match[0].lower()]), url)  # noqa: B023
        method = words[2] if words[1] == "-X" else "POST"
        answer = rest.client.generic(method, url, words[words.index("--json") + 1], "application/json")
        assert answer.status_code < 300, (operation, answer.text)
        made.setdefault(resource, json.loads(answer.content))
    assert client.get("/api/v1/docs/?resource=<b>").status_code == 404


def test_the_manual_names_every_resource(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/rest-api.md").read_text()
    assert [name for name in resources() if not re.search(f"[` ]{name}/", manual)] == ["tenant"]
