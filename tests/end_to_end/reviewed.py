"""A tenant whose policies each test sets, and replies for them to review."""

import json

import openai
import pytest

from tests.support.provider import chunk, completion, ending, replying, streaming
from tests.support.server import HELLO, standard_config


def tenant_fixtures(tenant):
    @pytest.fixture(scope="module")
    def keys(install, _provider):
        install.apply(standard_config(_provider.url, tenant))
        admin = install.run("key", "create", "--tenant", tenant, "--role", "admin").stdout.strip()
        return admin, install.agent_key("--scope", "session:content", tenant=tenant)

    @pytest.fixture
    def agent(server, keys, provider):
        return server.agent(keys[1], tenant)

    @pytest.fixture
    def under(server, keys):
        """Adds a policy to a tenant that starts each test with none."""
        url, headers = f"/api/v1/tenants/{tenant}/policies/", {"Authorization": f"Bearer {keys[0]}"}

        def clear():
            for policy in server.http.get(url, headers=headers).json()["results"]:
                server.http.delete(f"{url}{policy['name']}/", headers=headers).raise_for_status()

        def add(kind, name="p", **fields):
            reply = server.http.post(url, json={"name": name, "kind": kind, **fields}, headers=headers)
            assert reply.status_code == 201, reply.text

        clear()
        add.clear = clear
        return add

    return keys, agent, under


def ask(agent, session, stream, messages=HELLO, **fields):
    """The reply as the openai SDK gives it, plainly or from its stream accumulator."""
    client = openai.OpenAI(base_url=f"{agent.base_url}/v1", api_key=agent.key, max_retries=0)
    fields |= {"model": "m", "messages": messages, "extra_headers": {"X-Countersign-Session": session}}
    if not stream:
        completions = client.chat.completions
        return (completions.parse if "response_format" in fields else completions.create)(**fields)
    with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as events:
        return events.get_final_completion()


def call(name, arguments, **fields):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": f"id-{name}", "type": "function", "function": {"name": name, "arguments": text}, **fields}


def call_frames(calls, choice=0):
    frames = []
    for index, each in enumerate(calls):
        kind = each["type"]
        field = "arguments" if kind == "function" else "input"
        frames.append(
            chunk(tool_calls=[each | {"index": index, kind: each[kind] | {field: ""}}], index=choice)
        )
        frames += [
            chunk(tool_calls=[{"index": index, kind: {field: part}}], index=choice)
            for part in each[kind][field]
        ]
    return frames


def answering(stream, content=None, calls=(), reasoning=""):
    """A script for one reply. Streamed, it comes a character at a time."""
    finish_reason = "tool_calls" if calls else "stop"
    if not stream:
        fields = {"tool_calls": list(calls), "reasoning_content": reasoning}
        given = {name: value for name, value in fields.items() if value}
        return replying(completion(content, finish_reason=finish_reason, **given))
    thoughts = [chunk(reasoning_content=part) for part in reasoning]
    texts = map(chunk, content or "")
    return streaming(chunk(role="assistant"), *thoughts, *texts, *call_frames(calls), ending(finish_reason))


def actions(event):
    return [(finding["policy"], finding["action"]) for finding in event.get("findings", ())]


def read_until(parts, marker):
    received = b""
    while marker not in received:
        received += next(parts)
    return received


whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
