import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.journal.content import redacted_piece
from gateway.llm.dialects import CHAT
from gateway.llm.screening import screen_request
from gateway.policy import detectors
from gateway.policy.finder import Finder
from gateway.policy.findings import Findings
from gateway.policy.guardrails import (
    Inspection,
    guardrails_of,
    screen_arguments,
    screen_result,
    storage_scanner,
)
from gateway.policy.json_text import encode_json
from gateway.refusals import Refusal
from tests.gateway.policy.callers import caller_under, policy
from tests.gateway.policy.test_detectors import PEM_BEGIN, PEM_END, SECRETS, TAIL

PATTERNS = {
    "staff": r"\bEMP-\d{4}\b",
    "project": r"(?i)project\s+zoë",
    "pin": r"^\d{6}$",
    "login": r"CORP\\\w+",
    "note": r"(?s)<<.*?>>",
    "word": "email",
}
CALLER = caller_under(
    policy("guardrail", action="mask", detectors=list(detectors.BUILT_IN), patterns=PATTERNS)
)
FOUND = [
    ("email", "Write to {}.", "ana.o+tag@mail.example.co.uk"),
    ("email", "<{}>", "zoë@münchen.example"),
    ("email", "mailto:{}", "li@163.com"),
    ("phone", "Call {}, please", "+44 20 7946 0958"),
    ("phone", "{}", "+14155550132"),
    ("phone", "on {}.", "(415) 555-0132"),
    ("phone", "{}", "415.555.0132"),
    ("phone", "Phone: {}", "020 7946 0958"),
    ("card", "{} 12/29", "4111 1111 1111 1111"),
    ("card", "order 2024 {}", "5555 5555 5555 4444"),
    ("card", "pan={}&", "4242424242424242"),
    ("card", "{}", "3782-822463-10005"),
    ("iban", "to {} EUR", "DE89 3704 0044 0532 0130 00"),
    ("iban", "{}", "GB82WEST12345698765432"),
    ("us_ssn", "({})", "078-05-1120"),
    ("us_ssn", "SSN: {}", "078051120"),
    ("staff", "by {},", "EMP-0042"),
    ("project", "on {}!", "Project\nZOË"),
    ("login", "as {} ", "CORP\\tom"),
]
HARMLESS = [
    "git@github.com:org/repo.git and icon@2x.png and react@18.2.0-rc.next",
    "ssh://deploy@host.example.com/srv and getty@tty1.service",
    "y = x@self.weight\n@pytest.fixture\ndef f(): ...",
    "4111 1111 1111 1112 and 0.4111111111111111 and 1700000000000 and 1234567812345670",
    "id 550e8400-e29b-41d4-a716-4242424242424242",
    "DE89 3704 0044 0532 0130 01",
    "000-12-3456 and 123-00-4567 and 12-123-45-6789-1",
    "2024-01-15T10:30:00+01:00, 192.168.100.1234, 200 300 4000, +3.14159265358, x+4294967296",
    "+2024-01-15 10:30 added",
    'next_page_token = "CiAKGjBpNDd2Nmp2"',
    "TEMP-0042 and [redacted:email] and [redacted:word]",
]


def mask(text):
    return Inspection(guardrails_of(CALLER).all).text("replies", text)


def streamed(parts):
    stream = Inspection(guardrails_of(CALLER).all).stream("replies", lambda: None)
    return [*map(stream.feed, parts), stream.flush()]


def escaped(text):
    return '"' + "".join(f"\\u{ord(character):04x}" for character in text) + '"'


@pytest.mark.parametrize(("name", "context", "secret"), FOUND)
def test_it_is_masked_however_it_is_escaped_or_cut(name, context, secret):
    text, expected = context.format(secret), context.format(f"[redacted:{name}]")
    assert mask(text) == "".join(streamed(text)) == mask(expected) == expected
    for encoded in (json.dumps(text), escaped(text)):
        assert json.loads(mask(encoded)) == json.loads("".join(streamed(encoded))) == expected
        assert json.loads(json.loads(mask(json.dumps(encoded)))) == expected
        stored = json.loads(redacted_piece({"content": encoded}, storage_scanner(CALLER)).data)
        assert json.loads(stored["content"]) == expected


@pytest.mark.parametrize(("context", "secret"), SECRETS.values(), ids=SECRETS)
def test_a_credential_is_masked_alike_whole_and_a_character_at_a_time(context, secret):
    text = f"Here:\n{context.format(secret)}\nThanks"
    assert "".join(streamed(text)) == mask(text)


@pytest.mark.parametrize("text", HARMLESS)
def test_code_and_numbers_are_left_alone(text):
    assert mask(text) == text
    assert mask(json.dumps(text)) == json.dumps(text)


FRAGMENTS = [
    *(secret for _, _, secret in FOUND),
    *(
        PEM_BEGIN,
        PEM_END,
        TAIL,
        f"sk-{TAIL}",
        "password = ",
        "${K:-",
        "your-",
        "Bearer ",
        "://u:",
        "[redacted:",
        "email",
        "]",
    ),
    *("<<", ">>", "123456", "\\u0040", "\\ud83d", "\\ude00", "\\n", "lorem ipsum " * 20, *' \n."\\@-1é(😀'),
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12), st.integers(1, 9))
def test_a_stream_adds_up_to_the_masked_whole_wherever_it_is_cut(fragments, size):
    text = "".join(fragments)
    assert "".join(streamed(text[at : at + size] for at in range(0, len(text), size))) == mask(text)


TEXTS = st.lists(st.sampled_from([*FRAGMENTS, "password", "phone"]), max_size=4).map("".join)
DOCUMENTS = st.recursive(
    TEXTS | st.sampled_from([4242424242424242, -4242424242424242, 4155550132, 1.5e30, True, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=200)
@given(DOCUMENTS, st.integers(1, 9))
def test_a_reply_in_json_stays_json_whole_and_streamed(value, size):
    text = json.dumps({"value": value, "card": 4111111111111111})
    assert "".join(streamed(text[at : at + size] for at in range(0, len(text), size))) == mask(text)
    assert "4111111111111111" not in str(json.loads(mask(text)))


@pytest.mark.parametrize("text", ["[1] Ask {}", "[{}](mailto:)", "{{name}} is {}", '"Hi," said {}'])
def test_text_that_only_begins_like_json_is_masked_as_text(text):
    original = text.format("a@x.org")
    assert mask(original) == "".join(streamed(original)) == text.format("[redacted:email]")


@settings(max_examples=200)
@given(TEXTS, DOCUMENTS)
def test_the_quick_pass_clears_nothing_that_a_full_scan_would_find(text, value):
    guardrails = guardrails_of(CALLER)
    for content in (text, json.dumps(value)):
        if mask(content) != content:
            assert guardrails.suspects(encode_json({"content": content}))


def screened(message, **fields):
    document = {"model": "m", "messages": [message], **fields}
    request = CHAT.read_request(document, 100)
    return screen_request(CALLER, CHAT, json.dumps(document).encode(), request, Findings())[0].decode()


def test_keys_and_numbers_are_screened_where_the_caller_chooses_them():
    data = {"a@x.org": 4242424242424242, "id": "EMP-0042"}
    for body in (
        screened({"role": "assistant", "tool_calls": [{"function": {"name": "t", "arguments": data}}]}),
        screened({"role": "tool", "content": data}),
        screened({"role": "user", "content": "Hi"}, metadata=data),
    ):
        assert '{"[redacted:email]":"[redacted:card]","id":"[redacted:staff]"}' in body


def test_a_signature_spares_only_the_reasoning_of_a_model():
    block = {"type": "thinking", "signature": "c2ln", "thinking": "a@x.org", "note": "b@x.org"}
    from_model, from_user = (screened({"role": role, "content": [block]}) for role in ("assistant", "user"))
    assert ("a@x.org" in from_model, "b@x.org" in from_model, "x.org" in from_user) == (True, False, False)


def test_only_what_could_become_a_match_is_held():
    given_out = streamed(["The sky", " is blue", " <<a long", " note", ">> and", " so on"])
    assert given_out == ["The ", "sky is ", "blue ", "", "[redacted:note] ", "and so ", "on"]


def test_a_match_that_goes_on_after_a_pause_is_still_seen():
    stream = Inspection(guardrails_of(CALLER).all).stream("replies", lambda: None)
    given_out = [
        stream.feed("SSN:"),
        stream.pause(),
        stream.feed(" 078051120"),
        stream.pause(),
        stream.flush(),
    ]
    assert given_out == ["", "SSN:", "", "", " [redacted:us_ssn]"]


def test_arguments_stay_valid_json_and_keep_their_other_bytes():
    text = '{"a@x.org": 1.50, "b@x.org" : [4242424242424242, "123456"], "phone": 4155550132, "n": 1e400}'
    assert Inspection(guardrails_of(CALLER).all).data("arguments", text) == (
        '{"[redacted:email]": 1.50, "[redacted:email] 2" : ["[redacted:card]", "[redacted:pin]"], '
        '"phone": "[redacted:phone]", "n": 1e400}'
    )


def test_a_pattern_that_spans_values_cannot_break_the_json():
    caller = caller_under(policy("guardrail", action="mask", patterns={"pay": r'"salary":\s*\d+'}))
    assert screen_arguments(caller, "t", {"salary": 5, "n": 1}, Findings()) == {
        "[redacted:pay]": "[redacted:pay]",
        "n": 1,
    }


def test_each_guardrail_keeps_to_its_places_and_its_mode():
    caller = caller_under(
        policy("guardrail", "cards", detectors=["card"], where=["arguments"]),
        policy("guardrail", "mail", action="mask", detectors=["email"], where=["results"]),
        policy("guardrail", "watch", enforces=False, detectors=["us_ssn"]),
    )
    value, findings = {"n": 4242424242424242, "to": "a@x.org", "id": "078-05-1120"}, Findings()
    assert screen_result(caller, "t", value, findings) == value | {"to": "[redacted:email]"}
    assert [(each.policy, each.action) for each in findings] == [
        ("watch", "would_have_refused"),
        ("mail", "masked"),
    ]
    with pytest.raises(Refusal, match='"cards" found a payment card number'):
        screen_arguments(caller, "t", value, findings)
    stored = json.loads(redacted_piece(value, storage_scanner(caller)).data)
    assert stored == value | {"n": "[redacted:card]", "to": "[redacted:email]"}


def test_a_pattern_too_slow_to_finish_masks_the_rest(monkeypatch):
    monkeypatch.setattr(detectors, "_SEARCH_SECONDS", -1)
    caller = caller_under(policy("guardrail", action="mask", patterns={"slow": "a(.*z)?"}))
    assert screen_result(caller, "t", "a " * 1000, Findings()) == " ".join(["[redacted:slow]"] * 64)


def test_a_resent_message_is_scanned_once_for_each_config_version(monkeypatch):
    scanned, suspects = [], Finder.suspects
    monkeypatch.setattr(Finder, "suspects", lambda self, text: scanned.append(text) or suspects(self, text))
    messages = [{"role": "user", "content": text} for text in ("clean", "to a@x.org", "new")]
    for _ in ("version 1", "version 2"):
        caller = caller_under(policy("guardrail", action="mask", detectors=["email"]))
        for count in (2, 3):
            document = {"model": "m", "messages": messages[:count], "user": "u" * 9000}
            request, findings = CHAT.read_request(document, 100), Findings()
            body, _, changes, _ = screen_request(
                caller, CHAT, json.dumps(document).encode(), request, findings
            )
            assert json.loads(body)["messages"][1]["content"] == "to [redacted:email]"
            assert (changes, len(findings)) == (["prompts_masked"], 1)
    assert [b"".join(scanned).count(text) for text in (b"clean", b"a@x.org", b"new")] == [2, 2, 2]
