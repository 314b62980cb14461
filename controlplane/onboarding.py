"""What a new user pastes to make a first call. `init` and `serve --demo` print it."""

import json
import shlex

FIRST_SESSION = "first-session"
GREETING = [{"role": "user", "content": "Say hello."}]


def welcome(*, origin: str, tenant: str, key: str, model: str, sign_in_link: str) -> str:
    """`origin` is the server's address with no path, such as http://127.0.0.1:8484."""
    base_url = f"{origin}/t/{tenant}/v1"
    body = json.dumps({"model": model, "messages": GREETING})
    # The snippets are not indented, so that they run as pasted.
    return f"""\
Base URL:   {base_url}
Agent key:  {key}
Sign in:    {sign_in_link}

The key is shown only now, and the link works once.

# Python, after `pip install openai`
from openai import OpenAI

client = OpenAI(
    base_url={json.dumps(base_url)},
    api_key={json.dumps(key)},
    default_headers={{"X-Countersign-Session": "{FIRST_SESSION}"}},
)
reply = client.chat.completions.create(
    model={json.dumps(model)},
    messages={json.dumps(GREETING)},
)
print(reply.choices[0].message.content)

# Or from a shell
curl {shlex.quote(f"{base_url}/chat/completions")} \\
  -H "Authorization: Bearer {key}" -H "X-Countersign-Session: {FIRST_SESSION}" \\
  -H "Content-Type: application/json" -d {shlex.quote(body)}

# Then close the session, to get its signed receipt
curl -X POST {shlex.quote(f"{base_url}/sessions/{FIRST_SESSION}/close")} \\
  -H "Authorization: Bearer {key}"
"""
