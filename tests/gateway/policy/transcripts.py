"""Model-labelled histories of agents that loop, and of agents that only seem to."""

import itertools
import json
import uuid

_ids = itertools.count()
SOURCE = "".join(f"def handler_{n}(job):\n    return job.pending or {n}\n" for n in range(40))
NAMES = ["alice", "bruno", "chen", "dara", "emeka", "farah", "goran", "hana", "ivan", "jun"]


def calls(*made, text=None):
    """One step, from a tool, its arguments and its result for each call."""
    ids = [f"call_{next(_ids)}" for _ in made]
    as_text = lambda value: value if isinstance(value, str) else json.dumps(value)  # noqa: E731
    requested = [
        {"id": call, "type": "function", "function": {"name": tool, "arguments": as_text(arguments)}}
        for call, (tool, arguments, _) in zip(ids, made, strict=True)
    ]
    results = [
        {"role": "tool", "tool_call_id": call, "content": as_text(result)}
        for call, (*_, result) in zip(ids, made, strict=True)
    ]
    return [{"role": "assistant", "content": text, "tool_calls": requested}, *results]


def call(tool, arguments, result, text=None):
    return calls((tool, arguments, result), text=text)


def shell(command, result, text=None):
    return call("Bash", {"command": command}, result, text)


def user(content):
    return [{"role": "user", "content": content}]


def turn(said, answer):
    return [{"role": "assistant", "content": said}, *user(answer)]


def history(step, values=range(8)):
    start = [{"role": "system", "content": "You are an agent."}, *user("Do the task.")]
    return start + [message for value in values for message in step(value)]


def uid(n):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))


def stuck(_):
    return call("read_file", {"path": "config.yml"}, "Error: no such file")


LOOPS = {
    "the same failing call": history(stuck),
    "the same file, which mentions pending": history(lambda n: call("read", {"path": "a.py"}, SOURCE)),
    "the same harmless call": history(lambda n: call("get_weather", {"city": "Oslo"}, "4 C, rain")),
    "git status": history(lambda n: call("git_status", {}, "On branch main\nnothing to commit")),
    "keys in another order": history(
        lambda n: call("find", ['{"a": 1, "b": 2}', '{"b":2,"a":1}'][n % 3 == 0], "no match")
    ),
    "a new excuse each time": history(
        lambda n: shell("make", "make: *** [all] Error 2", f"Sorry, {NAMES[n]}. Wait, let me retry.")
    ),
    "a command described anew": history(
        lambda n: call("Bash", {"command": "ls src", "description": f"List for {NAMES[n]}"}, "a.py b.py")
    ),
    "failing tests with new timings": history(
        lambda n: shell("pytest", f"Running tests\n{SOURCE}FAILED test_a\n1 failed in {9 + n * 0.37:.2f}s")
    ),
    "errors with new ids and times": history(
        lambda n: call("charge", {"order": 7}, {"error": "declined", "id": uid(n), "at": f"10:0{n}:11.{n}"})
    ),
    "a runner's header": history(
        lambda n: call("exec", {"cmd": "cat a"}, f"Chunk ID: {n}f3a\nWall time: 0.{n} seconds\nOutput:\nhi")
    ),
    "an edit and its undoing": history(
        lambda n: call("edit", {"old": "ab"[n % 2], "new": "ba"[n % 2]}, "Edited."), range(10)
    ),
    "edit, build, read": history(
        lambda n: call("edit", {"new": "x"}, "ok") + shell("make", "error: x") + call("read", {}, SOURCE)
    ),
    "parallel calls in any order": history(
        lambda n: calls(*[("get", {"id": 1}, "one"), ("get", {"id": 2}, "two")][:: 1 if n % 3 else -1])
    ),
    "a search reworded": history(
        lambda query: call("search", {"query": query}, "No results found."),
        [
            "acme refund policy 2026",
            "refund policy of Acme 2026",
            "Acme refunds policy document 2026",
            "what is the acme refund policy in 2026",
            "acme policy document on refunds 2026",
        ],
    ),
    "a countdown from the agent's program": history(lambda n: stuck(n) + user(f"{40 - n} steps left.")),
    "actions written as text": history(
        lambda n: turn(f"Idea of {NAMES[n]}.\n```bash\ncat x\n```", "cat: x: No such file or directory")
    ),
    "two agents that thank each other": history(lambda n: turn("Thank you!", "You are welcome!")),
    "a model that answers itself": history(lambda n: turn("I will fix it now.", "")[:1], range(5)),
    "text and calls in separate messages": history(lambda n: turn(NAMES[n], "")[:1] + stuck(n)),
    "a long log that ends in a timing": history(lambda n: shell("make", f"{SOURCE * 40}Error after {n}.5s")),
    "seventy calls at once": history(lambda n: calls(*[("get", {"id": k}, "Error") for k in range(70)])),
    "a loop after real work": history(lambda n: shell(f"cat {n}", str(n)) if n < 30 else stuck(n), range(35)),
}

SOUND = {
    "four failures": history(stuck, range(4)),
    "a person steps in": history(stuck) + user("It is called config.yaml."),
    "a person steps in after a long result": history(lambda n: call("read", {}, SOURCE)) + user("go on"),
    "one more try after a person": history(stuck) + user("Try now.") + stuck(0),
    "a job that is pending": history(lambda n: call("get_job", {"id": 7}, {"status": "pending"}), range(200)),
    "a bare state": history(lambda n: call("get_export", {"id": 7}, "IN_PROGRESS")),
    "a long report of a running job": history(
        lambda n: call("get_run", {}, {"state": "RUNNING", "error": None, "script": SOURCE})
    ),
    "an operation that is not done": history(lambda n: call("operations_get", {}, {"done": False})),
    "sleep, then look": history(lambda n: call("sleep", {"s": 5}, "") + call("get", {}, "404 not found")),
    "waiting for a server": history(lambda n: shell("sleep 2; curl localhost", "Connection refused")),
    "waiting, in its own words": history(
        lambda n: shell("ls done.flag", "No such file", "Still waiting for the export.")
    ),
    "pods": history(lambda n: shell("kubectl get pods", "web-1 0/1 ContainerCreating")),
    "an empty inbox": history(lambda n: call("checkInbox", {}, [])),
    "progress in numbers": history(lambda n: call("get_import", {}, {"rows": 1000 + n})),
    "a state in another script": history(lambda n: call("get_report", {}, '{"status": "выполняется"}')),
    "a state as a number": history(lambda n: call("get_task", {"id": 1}, {"state": 1})),
    "a latency that is measured": history(lambda n: call("measure", {}, {"latency_ms": 20 + n})),
    "a job's running time": history(lambda n: call("get_job", {"id": 7}, {"elapsed": 10 * n})),
    "pages": history(lambda n: call("list", {"page": n}, [f"item {n}"])),
    "a cursor kept by the server": history(lambda n: call("fetch_more", {}, SOURCE + NAMES[n])),
    "a queue of ids": history(lambda n: call("pop", {}, {"id": uid(n)})),
    "a batch of ids": history(lambda n: call("delete", {"id": uid(n)}, "ok")),
    "a batch of letters": history(lambda n: call("mail", {"to": NAMES[n], "body": SOURCE}, "Sent.")),
    "a batch of commands": history(lambda n: shell(f"sudo usermod -a -G staff {NAMES[n]}", "")),
    "a batch that finds nothing": history(
        lambda n: call("search", {"query": f"court records that mention {NAMES[n]}"}, "No results found.")
    ),
    "a batch of missing numbers": history(lambda n: shell(f"grep -r ticket {n} logs", "exit code 1")),
    "new edits, the same failure": history(
        lambda n: call("edit", {"new": f"x = {n}"}, "ok") + shell("pytest", "1 failed"), range(10)
    ),
    "fewer failures each time": history(lambda n: shell("fix --one", f"{20 - n} errors remain")),
    "a benchmark": history(lambda n: shell("./bench", f"mean 1.{n}s, 0 errors")),
    "scrolling": history(lambda n: call("press_key", {"key": "Down"}, "Pressed.")),
    "screenshots": history(
        lambda n: call("click", {"x": 5}, "ok") + user([{"type": "image_url", "image_url": {"url": uid(n)}}])
    ),
    "examples with one label": history(lambda n: turn("positive", f"Review {n}: great")),
    "a story, continued": history(lambda n: turn(f"Then {NAMES[n]} came in.", "continue")),
}
