"""What `init` and `serve --demo` print for a new user."""

import shlex

from controlplane.snippets import FIRST_SESSION, Target, curl, python


def welcome(*, origin: str, tenant: str, key: str, model: str, sign_in_link: str) -> str:
    """`origin` is the server's address with no path, such as http://127.0.0.1:8484."""
    target = Target(f"{origin}/t/{tenant}", model, key)
    # The snippets are not indented, so that they run as pasted.
    return f"""\
Base URL:   {target.url}/v1
Agent key:  {key}
Sign in:    {sign_in_link}

The key is shown only now, and the link works once.

# Python, after `pip install openai`
{python(target)}

# Or from a shell
{curl(target)}

# Then close the session, to get its signed receipt
curl -X POST {shlex.quote(f"{target.url}/v1/sessions/{FIRST_SESSION}/close")} \\
  -H {target.shell_authorization}
"""
