"""What to paste into each kind of client to make a first call. Every snippet names its session."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

FIRST_SESSION = "first-session"
GREETING = [{"role": "user", "content": "Say hello."}]
KEY_VARIABLE = "COUNTERSIGN_KEY"
_SESSION_HEADER = f'"X-Countersign-Session": "{FIRST_SESSION}"'


@dataclass(frozen=True)
class Target:
    # The tenant's address, such as http://127.0.0.1:8484/t/main.
    url: str
    model: str
    # Without one, the snippet reads the variable.
    key: str = ""

    @property
    def python_key(self) -> str:
        return json.dumps(self.key) if self.key else f'os.environ["{KEY_VARIABLE}"]'

    @property
    def shell_authorization(self) -> str:
        return f'"Authorization: Bearer {self.key or "$" + KEY_VARIABLE}"'


def python(target: Target) -> str:
    imports = "" if target.key else "import os\n\n"
    return f"""\
{imports}from openai import OpenAI

client = OpenAI(
    base_url={json.dumps(f"{target.url}/v1")},
    api_key={target.python_key},
    default_headers={{{_SESSION_HEADER}}},
)
reply = client.chat.completions.create(
    model={json.dumps(target.model)},
    messages={json.dumps(GREETING)},
)
print(reply.choices[0].message.content)"""


def typescript(target: Target) -> str:
    return f"""\
import OpenAI from "openai";

const client = new OpenAI({{
  baseURL: {json.dumps(f"{target.url}/v1")},
  apiKey: process.env.{KEY_VARIABLE},
  defaultHeaders: {{ {_SESSION_HEADER} }},
}});
const reply = await client.chat.completions.create({{
  model: {json.dumps(target.model)},
  messages: {json.dumps(GREETING)},
}});
console.log(reply.choices[0].message.content);"""


def curl(target: Target) -> str:
    body = json.dumps({"model": target.model, "messages": GREETING})
    return f"""\
curl {shlex.quote(f"{target.url}/v1/chat/completions")} \\
  -H {target.shell_authorization} \\
  -H "X-Countersign-Session: {FIRST_SESSION}" \\
  -H "Content-Type: application/json" \\
  -d {shlex.quote(body)}"""


def langgraph(target: Target) -> str:
    return f"""\
import os

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

model = ChatOpenAI(
    base_url={json.dumps(f"{target.url}/v1")},
    api_key={target.python_key},
    model={json.dumps(target.model)},
    use_responses_api=False,
)

def answer(state, config):
    # Each thread is one session, with one receipt.
    headers = {{"X-Countersign-Session": config["configurable"]["thread_id"]}}
    return {{"messages": model.invoke(state["messages"], extra_headers=headers)}}

graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
state = graph.invoke({{"messages": "Say hello."}}, {{"configurable": {{"thread_id": "{FIRST_SESSION}"}}}})
print(state["messages"][-1].content)"""


def claude_code(target: Target) -> str:
    return f"""\
claude mcp add --transport http countersign {shlex.quote(f"{target.url}/mcp")} \\
  --header {target.shell_authorization} \\
  --header "X-Countersign-Session: {FIRST_SESSION}"
claude mcp list"""


def codex(target: Target) -> str:
    return f"""\
[mcp_servers.countersign]
url = {json.dumps(f"{target.url}/mcp")}
bearer_token_env_var = "{KEY_VARIABLE}"
http_headers = {{ "X-Countersign-Session" = "{FIRST_SESSION}" }}"""


def mcp_client(target: Target) -> str:
    return f"""\
import asyncio
import os

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

async def main():
    headers = {{
        "Authorization": "Bearer " + {target.python_key},
        {_SESSION_HEADER},
    }}
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        transport = streamable_http_client({json.dumps(f"{target.url}/mcp")}, http_client=http)
        # The handshake of "legacy" opens the session. Without it, the first tool call does.
        async with Client(transport, mode="legacy") as client:
            print([tool.name for tool in (await client.list_tools()).tools])

asyncio.run(main())"""


class Client(NamedTuple):
    title: str
    how: str
    write: Callable[[Target], str]


_TOOLS_ONLY = "Its tool calls then go through the gateway, and its model calls do not."
CLIENTS = {
    "python": Client("Python", "After pip install openai:", python),
    "typescript": Client("TypeScript", "After npm install openai, as hello.mts:", typescript),
    "curl": Client("curl", "In a shell:", curl),
    "langgraph": Client("LangGraph", "After pip install langgraph langchain-openai:", langgraph),
    "claude-code": Client("Claude Code", f"Run this in your project. {_TOOLS_ONLY}", claude_code),
    "codex": Client("Codex", f"Add this to ~/.codex/config.toml, and start Codex. {_TOOLS_ONLY}", codex),
    "mcp": Client("MCP client", "After pip install mcp:", mcp_client),
}
