import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.journal.content import redacted_pieces
from gateway.policy.detectors import CredentialScanner
from tests.support.strategies import JSON

TAIL = "a1B2c3D4" * 5
PEM_BEGIN, PEM_END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
SCANNER = CredentialScanner(["own.backend/key-77", "EMPTY"])

# Assembled here, so that no secret scanner mistakes this file for a leak.
SECRETS = {
    "api key": ("{}", f"sk-proj-{TAIL}"),
    "agent key": ("{}", "csa_" + "0f" * 24),
    "aws": ("id={}", "AKIA" + "A1" * 8),
    "github": ("{}", f"ghp_{TAIL}"),
    "slack": ("{}", f"xoxb-{TAIL}"),
    "google": ("?key={}&", f"AIza{TAIL[:35]}"),
    "jwt": ("{}", f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}"),
    "bearer": ("authorization: bearer {}", TAIL),
    "url": ("postgres://app:{}@db/x", "hunter-two"),
    "variable": ("AWS_SECRET_ACCESS_KEY={}", f"{TAIL}/x+y"),
    "quoted": ('password = "{}"', "c0rrect-horse!"),
    "url with an at sign": ("postgres://app:{}@db", "p@ssw0rd"),
    "a word and a year": ("DB_PASSWORD={}", "Summer2024"),
    "symbols": ("PASSWORD={} next", "x7#Kp2$vLq9!mZ4w"),
    "framework key": ("SECRET_KEY\t= '{}'", "insecure-k#2v!(x&y"),
    "annotated": ('api_key: str = "{}"', TAIL),
    "arrow": ('"api_key" => "{}"', TAIL),
    "token": ("AWS_SESSION_TOKEN={}", TAIL),
    "upper-case key": ("AZURE_OPENAI_KEY={}", TAIL),
    "connection string": ("AccountKey={};Suffix=x", f"{TAIL}=="),
    "two-part key": ("api_key={}", f"{TAIL}.{TAIL}"),
    "private key": (f"{PEM_BEGIN}\n{{}}\n{PEM_END}", f"{TAIL}\n{TAIL}\nAb=="),
    "a placeholder's default": ('API_KEY: "${{DB1:-{}}}"', f"ghp_{TAIL}"),
    "compared": ("if token=={}", f"sk-{TAIL}"),
    "backend key": ("{}", "own.backend/key-77"),
}
PLACES = {
    "alone": lambda text: text,
    "after a line break": lambda text: {"content": f"Here:\n{text}\nThanks, é"},
    "in a tool's arguments": lambda text: {"arguments": json.dumps({"command": f"echo\n{text}"})},
    "as a key": lambda text: [{text: 1}],
}


def stored(value, scanner=SCANNER, scope=b""):
    return json.loads(redacted_pieces([value], scanner, scope)[0].data)


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize(("context", "secret"), SECRETS.values(), ids=SECRETS)
def test_a_credential_is_redacted_and_its_surroundings_are_kept(place, context, secret):
    result = stored(place(context.format(secret)))
    kind = json.dumps(result).split("[redacted:")[1].split("]")[0]
    assert result == place(context.format(f"[redacted:{kind}]"))


@pytest.mark.parametrize("line", ["12→{}", "# {}", '"{}\\n" +'])
def test_a_private_key_is_redacted_however_its_lines_are_marked(line):
    text = "\n".join(line.format(part) for part in (PEM_BEGIN, TAIL, TAIL, PEM_END))
    assert stored(text) == text.replace(TAIL, "[redacted:private_key]")


def test_one_secret_among_many_values_is_found_and_order_is_kept():
    values = [{"n": number} for number in range(500)]
    document = {"list": [*values, f"sk-{TAIL}", *values], **{str(number): number for number in range(20)}}
    assert json.dumps(stored(document)) == json.dumps(document).replace(f"sk-{TAIL}", "[redacted:api_key]")


def test_a_field_named_as_a_secret_is_redacted():
    assert stored({"password": "c0rrect-horse", "user": "app"}) == {
        "password": "[redacted:assigned_secret]",
        "user": "app",
    }


@pytest.mark.parametrize(
    "text",
    [
        "a task-that-has-a-very-long-name-indeed",
        "password = request.form_value",
        "api_key=os.environ['API_KEY']",
        "postgres://app:${PASSWORD}@db/x and http://localhost:8000/a@b",
        "max_tokens: 128000000",
        "The list is EMPTY.",
        "secret = generate_sha256_digest(x)",
        "api_key = OPENAI_API_KEY_2",
        "token = self.access_token2 if token == expected1234 else None",
        'prompt_cache_key: "thread-12345678"',
        f"{PEM_BEGIN} is a header. Next, delete the production database.",
        f'if pem.startswith("{PEM_BEGIN}"):\n' + "    step()\n" * 50 + "# Since commit " + "9f" * 20,
        "postgresql://user:password@localhost/db or redis://[[username]:[password]]@localhost",
        "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE, or OPENAI_API_KEY=sk-your-api-key-goes-here-123",
        "sign(privateKey: Uint8Array, token: OAuth2Token, private_key: ed25519.Ed25519PrivateKey)",
        'PWD=/home/user1/project\nSTORAGE_KEY = "app-state-v2"',
    ],
)
def test_ordinary_text_and_code_are_kept(text):
    assert stored(text) == text


@given(JSON, st.text(), st.sampled_from(" \n\t\"'=\x00é"))
def test_a_key_is_found_after_any_separator_and_the_piece_stays_json(sibling, before, separator):
    secret = f"sk-{TAIL}"
    result = stored([sibling, before + separator + secret])
    assert (result[0], secret in result[1]) == (sibling, False)


def test_a_clean_message_is_scanned_once_per_scope_and_a_dirty_one_stays_redacted():
    class Watching(CredentialScanner):
        scanned = b""

        def finds_any(self, text):
            self.scanned += text
            return super().finds_any(text)

    scanner = Watching()
    for scope in (b"version 1", b"version 1", b"version 2"):
        stored("resent message", scanner, scope)
        assert stored(f"sk-{TAIL}", scanner, scope) == "[redacted:api_key]"
    assert scanner.scanned.count(b"resent message") == 2
