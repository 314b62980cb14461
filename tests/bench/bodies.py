"""Request bodies, generated from a seed.

Every message and tool definition holds NONCE, which the load replaces with a new value for each request,
so that not even a cache of single messages gets a hit.
"""

import json
import random
import secrets

from tests.bench.upstream import MODEL, PACE_PHRASE
from tests.bench.words import WORDS

SEED = 1
NONCE = "@@@@-nonce-@@@@@"
LARGE_BYTES = 200_000
TURNS = 20

NAMES = [word for word in WORDS if len(word) > 4]
NON_ASCII = ["café", "Zürich", "naïve", "€42", "→", "✓", "請求書", "заказ", "🚀", "“quoted”"]
TOOLS = ["read_file", "write_file", "edit_file", "run_tests", "search", "list_orders", "shell", "fetch_page"]


def with_nonce(body):
    return body.replace(NONCE.encode(), secrets.token_hex(8).encode())


def small():
    return _encode(_short_chat("Answer briefly."))


def stream():
    return _encode(_short_chat("Answer at once."), stream=True)


def paced_stream():
    return _encode(_short_chat(PACE_PHRASE), stream=True)


def history():
    """A system prompt, tool definitions and 82 messages: 20 turns that each call a tool, and a question."""
    rng = random.Random(SEED)
    tools = [_tool(rng, name) for name in TOOLS]
    messages = [_message("system", _text(rng, _prose, 8000))]
    results = []
    for turn in range(TURNS):
        call_id = f"call_{turn}_{NONCE}"
        arguments = {"path": f"src/{rng.choice(NAMES)}.py", "text": _text(rng, _code, rng.randint(50, 900))}
        function = {"name": rng.choice(TOOLS), "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        results.append(_message("tool", "") | {"tool_call_id": call_id})
        messages += [
            _message("user", _text(rng, _prose, rng.randint(80, 900))),
            {"role": "assistant", "content": None, "tool_calls": [call]},
            results[-1],
            _message("assistant", _text(rng, _prose, rng.randint(200, 1800))),
        ]
    messages.append(_message("user", _prose(rng)))

    # Tool results take up the rest, unevenly, as they do in real histories.
    room = LARGE_BYTES - len(_encode(messages, tools=tools))
    weights = [rng.lognormvariate(0, 1) for _ in results]
    for result, weight in zip(results, weights, strict=True):
        result["content"] += _text(rng, rng.choice([_code, _records, _log]), room * weight / sum(weights))
    return _encode(messages, tools=tools)


def single_message():
    rng = random.Random(SEED)
    kinds = [_prose, _code, _records, _log]
    return _encode([_message("user", _text(rng, lambda rng: rng.choice(kinds)(rng), LARGE_BYTES))])


def _short_chat(instruction):
    rng = random.Random(SEED)
    return [_message("system", instruction), _message("user", _text(rng, _prose, 800))]


def _encode(messages, **fields):
    return _json({"model": MODEL, "messages": messages, **fields})


def _json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _message(role, text):
    return {"role": role, "content": f"[{NONCE}] {text}"}


def _tool(rng, name):
    properties = {key: {"type": "string", "description": _prose(rng)} for key in rng.sample(NAMES, 4)}
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:2]}
    description = f"[{NONCE}] {_text(rng, _prose, 400)}"
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _text(rng, write_piece, size):
    """Text that takes about `size` bytes once it is JSON."""
    pieces = []
    while size > 0:
        pieces.append(write_piece(rng))
        size -= len(_json(pieces[-1])) - len('""')
    return "".join(pieces)


def _phrase(rng, length):
    return " ".join(rng.choice(NON_ASCII if rng.random() < 0.015 else WORDS) for _ in range(length))


def _prose(rng):
    aside = rng.choice(["", "", f' "{_phrase(rng, 2)}"', f" `{_name(rng)}`", f" ({rng.randint(2, 9000)})"])
    return _phrase(rng, rng.randint(5, 18)).capitalize() + aside + rng.choice([". ", ". ", "? ", ".\n\n"])


def _name(rng):
    return "_".join(rng.sample(NAMES, 2))


def _code(rng):
    argument, key = rng.sample(NAMES, 2)
    return (
        f"def {_name(rng)}({argument}, limit={rng.randint(1, 500)}):\n"
        f'    """{_phrase(rng, 7).capitalize()}."""\n'
        f'    if not re.match(r"\\w+-\\d+", {argument}["{key}"]):\n'
        f"        raise ValueError('{_phrase(rng, 4)}')\n"
        f"    return [{_name(rng)}(row) for row in {argument}.{_name(rng)}[:limit]]\n\n\n"
    )


def _records(rng):
    record = {"id": rng.randbytes(8).hex(), _name(rng): rng.randint(0, 10**6), "note": _phrase(rng, 9)}
    return json.dumps(record, ensure_ascii=False, indent=2) + ",\n"


def _log(rng):
    place = f"src/{rng.choice(NAMES)}/{_name(rng)}.py:{rng.randint(1, 900)}"
    return f"{rng.choice(['INFO', 'INFO', 'WARNING', 'ERROR'])}\t{place}\t{_phrase(rng, 8)}\n"
