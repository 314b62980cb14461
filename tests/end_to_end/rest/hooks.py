"""Schemathesis's hooks, which run in its venv.

FUZZ_PLAN holds the tenant's REST URL and key, the one server that it may be configured to call, and a file in
which each operation's statuses are noted.
"""

import json
import os

import schemathesis

from tests.end_to_end.rest.steering import Steering

plan = json.loads(os.environ["FUZZ_PLAN"])
steering = Steering(plan["url"], plan["key"], plan["sink"])


@schemathesis.hook
def before_call(context, case, kwargs):
    steering.steer(case)


@schemathesis.hook
def after_call(context, case, response):
    operation = case.operation.definition.raw["operationId"]
    steering.note_answer(operation, case.path, response.status_code, response.content)
    with open(plan["statuses"], "a") as statuses:
        print(operation, response.status_code, file=statuses)
