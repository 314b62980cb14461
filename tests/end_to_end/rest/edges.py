"""Puts each edge value into each field and parameter, and fails on a 5xx or an answer outside the schema.

It runs in Schemathesis's venv, which has no Django, so the operations come as JSON on standard input.
"""

import json
import sys
from pprint import pformat
from types import SimpleNamespace
from urllib.parse import quote

import schemathesis

from tests.end_to_end.rest.steering import EDGES, Steering, confined


def faults_in(operations, origin, steering):
    schema = schemathesis.openapi.from_url(f"{origin}/api/v1/schema/")
    faults = {}
    for operation in operations:
        checked = schema[operation.path][operation.method]
        case = checked.Case(path_parameters={"tenant": steering.slug})
        steering.address(case)
        for place, path, query, body in _edge_requests(operation, case.path_parameters, steering):
            url = f"{origin}{operation.path.format(**path)}?{query}"
            content = None if body is None else json.dumps(confined(body, steering.sink))
            answer = steering.rest.request(
                operation.method, url, content=content, headers={"Content-Type": "application/json"}
            )
            steering.note_answer(operation.id, operation.path, answer.status_code, answer.content)
            if answer.status_code >= 500 or not checked.is_valid_response(answer):
                faults.setdefault(
                    (operation.id, place), (answer.status_code, url, content, answer.text[:300])
                )
    return faults


def _edge_requests(operation, path, steering):
    """Each is its changed place, its path parameters, its query and its body."""
    for edge in EDGES:
        if isinstance(edge, str | int | float):
            text = quote(str(edge), safe="", errors="surrogatepass")
            for within, name in operation.parameters:
                body = steering.example(operation.id)
                if within == "?":
                    yield name, path, f"{name}={text}", body
                elif name in path and text:
                    yield name, path | {name: text}, "", body
        for field in operation.fields:
            steps = field.replace("[]", ".[]").split(".")
            yield ".".join(steps), path, "", _holding(steering.example(operation.id), steps, edge)


def _holding(value, steps, edge):
    if not steps:
        return edge
    step, *deeper = steps
    if step == "[]":
        return [_holding(value[0] if value else None, deeper, edge)]
    return (value or {}) | {step: _holding((value or {}).get(step), deeper, edge)}


if __name__ == "__main__":
    origin, url, key, sink = sys.argv[1:]
    operations = [SimpleNamespace(**each) for each in json.load(sys.stdin)]
    if faults := faults_in(operations, origin, Steering(url, key, sink)):
        sys.exit(pformat(faults, width=200))
